//go:build unix

package server

import (
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// reaper is a shell that leads the servers' process group and reads from a
// pipe. However this process ends, the pipe closes and the shell kills the group.
type reaper struct {
	dir      string
	group    int
	lifeline io.Closer
}

func newReaper(dir string) (*reaper, error) {
	cmd := exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM; read -r _; command -p rm -rf -- "$0"; kill -9 0`, dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the shell that cleans up servers: %w", err)
	}
	return &reaper{dir, cmd.Process.Pid, lifeline}, nil
}

func (r *reaper) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: r.group}
	return cmd.Start()
}
