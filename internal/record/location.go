package record

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// Dir is the folder that REDISATOM_REPORT names, or empty. A relative one
// starts at the module's root, so that all packages of a test run share it.
func Dir() string {
	dir := os.Getenv("REDISATOM_REPORT")
	if dir == "" || filepath.IsAbs(dir) {
		return dir
	}
	root, _ := Location()
	return filepath.Join(root, dir)
}

// Location gives the root of the module under test, and the package's folder
// in it, such as "./store". go test starts in that folder.
var Location = func() func() (root, pkg string) {
	start, _ := os.Getwd()
	return sync.OnceValues(func() (string, string) {
		for root := start; filepath.Dir(root) != root; root = filepath.Dir(root) {
			if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
				return root, "." + filepath.ToSlash(strings.TrimPrefix(start, root))
			}
		}
		return start, "."
	})
}()
