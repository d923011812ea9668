//go:build !unix

package socket

const supported = false

func readable(int, int) bool            { return false }
func readSoon(int, []byte) (int, error) { return 0, ErrLater }
func writeNow(int, []byte) int          { return 0 }
