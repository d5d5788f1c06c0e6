// Package localpg runs a private PostgreSQL server from the machine's binaries.
//
// The server listens on loopback only, asks for a random password, and ends when
// the process that started it does. Under root it runs as postgres or nobody.
package localpg

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Options configure a server. The zero value gives a fast throwaway one.
type Options struct {
	// Dir keeps the database, in Dir/data, from one start to the next. If it is
	// empty, a temporary folder is used and removed afterwards.
	Dir string
	// Durable gives a throwaway server PostgreSQL's own defaults, fsync among
	// them. A server with a Dir is always durable.
	Durable bool
	// Port is the port to listen on; 0 picks a free one.
	Port int
	// Bin is the folder of PostgreSQL's programs. The default is that of [FindBin].
	Bin string
	// Password is the superuser's in a new database. The default is a random one.
	Password string
	// Settings are server settings. They override this package's.
	Settings map[string]string
}

// Server is a running PostgreSQL. Stop, Crash and Restart must not be called concurrently.
type Server struct {
	opts     Options
	bin      string
	dir      string
	port     int
	password string
	user     *account
	process  *Process
	logStart int64 // where process began to write in the log
}

// passwordFile lives in the data directory, so that a copy of it can be started too.
const passwordFile = "fenceq.password"

// Start creates a cluster unless opts.Dir holds one, and returns once it accepts
// connections. ctx bounds only the start.
func Start(ctx context.Context, opts Options) (*Server, error) {
	s := &Server{opts: opts}
	err := s.prepare(ctx)
	if err == nil {
		err = s.firstLaunch(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start PostgreSQL: %w", err), s.Stop())
	}
	return s, nil
}

// URL is the superuser's connection string for the database "postgres".
func (s *Server) URL() string { return s.DatabaseURL("postgres") }

// DatabaseURL is the superuser's connection string for the named database.
func (s *Server) DatabaseURL(name string) string {
	return fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/%s?sslmode=disable", s.password, s.port, name)
}

// Port is the loopback port, which stays the same across Restart.
func (s *Server) Port() int { return s.port }

// Dir is the server's folder. It holds DataDir and the log.
func (s *Server) Dir() string { return s.dir }

// DataDir is PostgreSQL's data directory.
func (s *Server) DataDir() string { return filepath.Join(s.dir, "data") }

// Bin is the path of one of the server's programs, such as psql or pg_dump.
func (s *Server) Bin(name string) string { return filepath.Join(s.bin, name) }

// Log returns what the server has logged.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.logPath())
	return string(text)
}

// Stop ends the server and removes a throwaway one's folder. It may be called again.
func (s *Server) Stop() error {
	if s.opts.Dir != "" {
		s.Shutdown()
		return nil
	}
	s.Crash() // Nothing is kept, so a checkpoint would be wasted.
	return os.RemoveAll(s.dir)
}

// Shutdown ends the server cleanly and keeps its data for Restart.
func (s *Server) Shutdown() { s.end(syscall.SIGINT) }

// Crash ends the server without a checkpoint, so that Restart has to recover.
func (s *Server) Crash() { s.end(syscall.SIGQUIT) }

// Restart shuts the server down if it is running, and starts it on the same port.
func (s *Server) Restart(ctx context.Context) error {
	s.Shutdown()
	return s.launch(ctx)
}

func (s *Server) end(sig syscall.Signal) {
	if s.process != nil {
		s.process.End(sig)
		s.process = nil
	}
}

func (s *Server) logPath() string { return filepath.Join(s.dir, "postgres.log") }

func (s *Server) prepare(ctx context.Context) (err error) {
	if runtime.GOOS == "windows" {
		return errors.New("a private server needs a Unix system")
	}
	if s.bin = s.opts.Bin; s.bin == "" {
		if s.bin, err = FindBin(); err != nil {
			return err
		}
	}
	if s.user, err = serverUser(); err != nil {
		return err
	}
	if err = s.makeDir(); err != nil {
		return err
	}
	password, err := os.ReadFile(filepath.Join(s.DataDir(), passwordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return s.initdb(ctx)
	}
	s.password = string(password)
	return err
}

func (s *Server) makeDir() (err error) {
	if s.opts.Dir == "" {
		if s.dir, err = os.MkdirTemp("", "fenceq-pg-"); err != nil {
			return err
		}
		err = s.Chown(s.dir)
	} else if s.dir, err = filepath.Abs(s.opts.Dir); err == nil {
		err = os.MkdirAll(s.dir, 0o755)
	}
	if err == nil && s.user != nil && s.Command("/bin/sh", "-c", `cd "$0" && test -x "$1"`, s.dir, s.Bin("postgres")).Run() != nil {
		return fmt.Errorf("it refuses to run as root, and user %d cannot reach %s or %s: choose another folder, or run as an ordinary user",
			s.user.uid, s.dir, s.bin)
	}
	return err
}

func (s *Server) initdb(ctx context.Context) error {
	if entries, _ := os.ReadDir(s.DataDir()); len(entries) > 0 {
		return fmt.Errorf("%s is not empty, and is not a database that fenceq finished making: remove it or choose another folder", s.DataDir())
	}
	s.password = cmp.Or(s.opts.Password, rand.Text())
	pwfile := filepath.Join(s.dir, passwordFile)
	defer os.Remove(pwfile)
	if err := errors.Join(os.WriteFile(pwfile, []byte(s.password), 0o600), s.Chown(pwfile),
		os.MkdirAll(s.DataDir(), 0o700), s.Chown(s.DataDir())); err != nil {
		return err
	}
	args := []string{"-D", s.DataDir(), "-U", "postgres", "--pwfile", pwfile, "-E", "UTF8", "--locale=C"}
	if s.opts.Dir == "" {
		// SCRAM is slow by design, which a random password does not need and tests cannot afford.
		args = append(args, "--auth=md5", "--no-sync")
	} else {
		args = append(args, "--auth=scram-sha-256")
	}
	if err := s.run("initdb", args...); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-s.process.done:
	}
	if !s.process.cmd.ProcessState.Success() {
		return fmt.Errorf("initdb failed:\n%s", s.logTail())
	}
	return os.Rename(pwfile, filepath.Join(s.DataDir(), passwordFile))
}

// run starts one of the server's programs as s.process.
func (s *Server) run(name string, args ...string) error {
	log, err := os.OpenFile(s.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	if s.logStart, err = log.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	scratch := ""
	if s.opts.Dir == "" {
		scratch = s.dir
	}
	s.process, err = s.spawn(log, scratch, s.Bin(name), args...)
	return err
}

// firstLaunch tries again if another process takes the port before the server binds it.
func (s *Server) firstLaunch(ctx context.Context) (err error) {
	if s.port = s.opts.Port; s.port != 0 {
		return s.launch(ctx)
	}
	for range 5 {
		if s.port, err = FreePort(); err != nil {
			return err
		}
		if err = s.launch(ctx); err == nil || !strings.Contains(err.Error(), "could not bind") {
			break
		}
	}
	return err
}

func (s *Server) launch(ctx context.Context) error {
	args := []string{"-D", s.DataDir()}
	for name, value := range s.settings() {
		args = append(args, "-c", name+"="+value)
	}
	if err := s.run("postgres", args...); err != nil {
		return err
	}
	for !s.ready() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.process.done:
			return fmt.Errorf("the server exited:\n%s", s.logTail())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

func (s *Server) settings() map[string]string {
	settings := map[string]string{
		"listen_addresses":        "127.0.0.1",
		"port":                    strconv.Itoa(s.port),
		"unix_socket_directories": "",
	}
	if s.opts.Dir == "" && !s.opts.Durable {
		maps.Copy(settings, map[string]string{
			"fsync":            "off",
			"full_page_writes": "off",
			"jit":              "off",
			"log_checkpoints":  "off",
			"max_connections":  "500",
			"timezone":         "UTC",
		})
	}
	maps.Copy(settings, s.opts.Settings)
	return settings
}

// ready reads postmaster.pid as pg_ctl does: the process id is on its first line
// and the status on its eighth.
func (s *Server) ready() bool {
	text, _ := os.ReadFile(filepath.Join(s.DataDir(), "postmaster.pid"))
	lines := strings.Split(string(text), "\n")
	return len(lines) >= 8 && lines[0] == strconv.Itoa(s.process.cmd.Process.Pid) && strings.TrimSpace(lines[7]) == "ready"
}

// logTail is the end of what has been logged since the latest program started.
func (s *Server) logTail() string {
	log := s.Log()
	lines := strings.Split(strings.TrimSpace(log[min(s.logStart, int64(len(log))):]), "\n")
	return strings.Join(lines[max(0, len(lines)-8):], "\n")
}
