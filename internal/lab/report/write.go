package report

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// ReplaceFile replaces a file only once its new contents are whole. It writes straight to a pipe or a device.
func ReplaceFile(path string, contents []byte) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, contents, 0o666)
	}
	file, target, err := createBeside(path)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(contents)
	if err := cmp.Or(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), target)
}

// CheckFolderOf finds out whether ReplaceFile could create a file at path.
func CheckFolderOf(path string) error {
	probe, _, err := createBeside(path)
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// createBeside makes a new file in the folder of the one that path leads to.
func createBeside(path string) (file *os.File, target string, err error) {
	target, err = filepath.EvalSymlinks(path)
	if err != nil {
		target = path
	}
	name := filepath.Join(filepath.Dir(target), fmt.Sprintf(".warmpath-%s.tmp", rand.Text()))
	file, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	return file, target, err
}
