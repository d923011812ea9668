package record

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"unicode/utf8"

	"github.com/redisatom/redisatom/internal/text"
)

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// FileName is a name that any file system takes. It reads like label, and a
// digest of identity keeps it apart from others, also where case is ignored.
func FileName(label, identity string) string {
	return fmt.Sprintf("%.80s-%.6x", unsafeInName.ReplaceAllString(label, "_"), sha256.Sum256([]byte(identity)))
}

// WriteFile replaces a file in one step, so that no reader sees half of it.
func WriteFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".redisatom-*")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Chmod(0o644), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
	}
	return err
}

// ReadFile decodes a record or a baseline whose format is at most newest.
func ReadFile[T any](path string, newest int) (v T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return v, err
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	var head struct{ Format int }
	switch err = json.Unmarshal(data, &head); {
	case err == nil && head.Format > newest:
		return v, fmt.Errorf("%s has format %d, and this redisatom reads up to %d: upgrade redisatom", path, head.Format, newest)
	case err == nil && head.Format < 1:
		err = errors.New("it names no format")
	case err == nil && !utf8.Valid(data): // which the decoder would replace without a word
		err = errors.New("it holds bytes of another encoding")
	case err == nil:
		v, err = text.Unmarshal[T](data)
	}
	if err != nil {
		return v, fmt.Errorf("%s is damaged, or is not JSON in UTF-8: %w", path, err)
	}
	return v, nil
}
