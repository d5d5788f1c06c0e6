package demo

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// A folder is the files to checksum, by their paths below root.
type folder struct {
	root    string
	paths   []string
	skipped int // entries that are no files, and folders that cannot be listed
}

// listFolder finds the files in root and below it. The one to contest comes first.
func listFolder(ctx context.Context, root string) (*folder, error) {
	if _, err := os.ReadDir(root); err != nil {
		return nil, err
	}
	f := &folder{}
	var err error
	if f.root, err = filepath.EvalSymlinks(root); err != nil {
		return nil, err
	}
	err = filepath.WalkDir(f.root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err == nil && entry.IsDir():
		case err == nil && isFile(path, entry):
			path, err = filepath.Rel(f.root, path)
			f.paths = append(f.paths, path)
			return errors.Join(err, ctx.Err())
		default:
			f.skipped++
		}
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	if len(f.paths) == 0 {
		return nil, fmt.Errorf("%s has no files: name another folder, or none to use sample files", printable(root))
	}
	if i := slices.IndexFunc(f.paths, f.makesAGoodExample); i > 0 {
		f.paths[0], f.paths[i] = f.paths[i], f.paths[0]
	}
	return f, nil
}

func isFile(path string, entry fs.DirEntry) bool {
	if entry.Type()&fs.ModeSymlink != 0 {
		target, err := os.Stat(path)
		return err == nil && target.Mode().IsRegular()
	}
	return entry.Type().IsRegular()
}

// makesAGoodExample is true of a file that is visible, readable and quickly read.
func (f *folder) makesAGoodExample(path string) bool {
	if strings.HasPrefix(path, ".") {
		return false
	}
	file, err := open(filepath.Join(f.root, path))
	if err != nil {
		return false
	}
	defer file.Close()
	info, err := file.Stat()
	return err == nil && info.Size() < 16<<20
}

// open does not wait, should a pipe have taken the file's place.
func open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func checksum(path string) (string, error) {
	file, err := open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// writeSamples fills dir with a few invoices.
func writeSamples(dir string) error {
	for i := 1; i <= 8; i++ {
		text := fmt.Sprintf("Invoice %d\nTotal: %d.00\n", 1000+i, 40*i)
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("invoice-%d.txt", 1000+i)), []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}
