package server

import (
	"fmt"
	"os/exec"
	"unsafe"

	"golang.org/x/sys/windows"
)

// reaper is a job object, whose processes Windows kills when this process ends.
type reaper struct {
	dir string
	job windows.Handle
}

func newReaper(dir string) (*reaper, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err == nil {
		var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
		limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
		_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
			uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	}
	if err != nil {
		return nil, fmt.Errorf("make the job that cleans up servers: %w", err)
	}
	return &reaper{dir, job}, nil
}

func (r *reaper) start(cmd *exec.Cmd) (err error) {
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = cmd.Process.WithHandle(func(handle uintptr) {
		err = windows.AssignProcessToJobObject(r.job, windows.Handle(handle))
	})
	if err != nil {
		_ = cmd.Process.Kill()
	}
	return err
}
