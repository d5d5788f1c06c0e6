package program

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"syscall"
	"unicode/utf8"
)

const (
	maxOutput = 1 << 20 // the queue's limit on a result
	maxErrors = 4 << 10 // fits the queue's 16 KiB even if each byte becomes U+FFFD
)

var (
	// ErrNotStarted marks an error after which the program has done nothing.
	ErrNotStarted = errors.New("cannot start")
	// ErrBadOutput marks the error of a program that succeeded, but whose output cannot be a result.
	ErrBadOutput = errors.New("the program exited with 0, but its output cannot be stored")
)

// Call runs cmd as a Group with one line of input, and returns its output as JSON:
// as it is if it parses, else as a string, and nil if there is none. Standard error
// is copied to log, and its end is part of the error of a program that fails.
//
// The group is killed when ctx ends, and otherwise once the program has exited.
func Call(ctx context.Context, cmd *exec.Cmd, input []byte, log io.Writer) (json.RawMessage, error) {
	stdout, stderr := &head{}, &tail{log: log}
	err := run(ctx, cmd, append(bytes.Clone(input), '\n'), stdout, stderr)
	switch {
	case err == nil:
		return stdout.result()
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOEXEC):
		return nil, fmt.Errorf("%w (if it is a script, check its #! line, and that its lines end in LF)", err)
	case stderr.String() == "":
		return nil, err
	default:
		return nil, fmt.Errorf("%w: %s", err, stderr)
	}
}

// AskedToStop says whether an error of Call is that of a program that died of SIGTERM,
// SIGINT or SIGHUP, or that exited as a shell does when its command has.
func AskedToStop(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return false
	}
	sig := syscall.Signal(exit.ExitCode() - 128)
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		sig = status.Signal()
	}
	return sig == syscall.SIGTERM || sig == syscall.SIGINT || sig == syscall.SIGHUP
}

// head keeps the start of a stream. It takes the rest too, so that the program can end.
type head struct {
	kept []byte
	size int64
}

func (h *head) Write(p []byte) (int, error) {
	h.size += int64(len(p))
	h.kept = append(h.kept, p[:min(len(p), maxOutput-len(h.kept))]...)
	return len(p), nil
}

func (h *head) result() (json.RawMessage, error) {
	text := bytes.TrimRight(h.kept, "\r\n")
	switch {
	case h.size > maxOutput:
		return nil, fmt.Errorf("%w: %d bytes are over the limit of 1 MiB", ErrBadOutput, h.size)
	case !utf8.Valid(text):
		return nil, fmt.Errorf("%w: it is not valid UTF-8", ErrBadOutput)
	case bytes.IndexByte(text, 0) >= 0:
		return nil, fmt.Errorf("%w: it holds a NUL character", ErrBadOutput)
	case len(text) == 0:
		return nil, nil
	case json.Valid(text):
		return text, nil
	}
	return json.Marshal(string(text))
}

// tail passes a stream on to log, and keeps its end.
type tail struct {
	log  io.Writer
	kept []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	_, _ = t.log.Write(p)
	t.kept = append(t.kept, p...)
	if extra := len(t.kept) - maxErrors; extra > 0 {
		t.kept, t.cut = append(t.kept[:0], t.kept[extra:]...), true
	}
	return len(p), nil
}

func (t *tail) String() string {
	text := bytes.TrimSpace(t.kept)
	if !t.cut {
		return string(text)
	}
	for len(text) > 0 && !utf8.RuneStart(text[0]) {
		text = text[1:]
	}
	return "…" + string(text)
}
