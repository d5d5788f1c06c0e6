package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"
)

// An order tells a child process what to do. The child sends an event when it
// is ready, starts at the first line on its input, and stops when that closes.
type order struct {
	System, Role, URL string
	Jobs, Concurrency int
	Duration, Lease   time.Duration
	Write             bool          // each job writes a row as it finishes
	Sharing           sharing       // how those writes share commits; empty if they do not
	Flow              flow          // empty for plain jobs
	Mixed             bool          // jobs take turns between two priorities
	Hold              int           // how many jobs of the hot key the worker must take on as well
	HoldFor           time.Duration // how long each of those takes; 0 is for ever
	Profile           string        // where to write a CPU profile
}

// A sharing is one of fenceq's ways to commit many jobs' writes together.
type sharing string

const (
	groupCommit  sharing = "group"
	batchHandler sharing = "batch"
)

// An event is one line of a child's output.
type event struct {
	Handled *int64    `json:",omitempty"` // a worker's progress, sent all the time
	Jobs    int       `json:",omitempty"`
	Millis  []float64 `json:",omitempty"`
	Refusal string    `json:",omitempty"`
}

// A process is the parent's end of a child.
type process struct {
	cmd     *exec.Cmd
	name    string
	input   io.WriteCloser
	events  chan event // all but progress; closed when the output ends
	handled atomic.Int64
}

// spawn starts a child and waits until it is ready. The end of the trial kills it.
func (t *trial) spawn(ctx context.Context, o order) (*process, error) {
	o.System, o.URL, o.Flow = t.system.name, t.clientURL, t.flow
	if o.Role == "migrate" {
		o.URL = t.url
	}
	if t.profiles != "" && o.Role != "migrate" {
		o.Profile = filepath.Join(t.profiles, fmt.Sprintf("%s-%s-%s", t.workload, o.System, o.Role))
		if t.system.script == "" {
			o.Profile += ".pprof"
		}
	}
	command, err := t.system.command(o)
	if err != nil {
		return nil, err
	}
	p := &process{cmd: exec.CommandContext(ctx, command[0], command[1:]...), name: o.System + " " + o.Role}
	p.cmd.Stderr = os.Stderr
	if p.input, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	p.events = make(chan event, 1)
	go p.read(json.NewDecoder(output))
	_, err = p.next()
	return p, err
}

func (p *process) read(output *json.Decoder) {
	defer close(p.events)
	for {
		var e event
		switch err := output.Decode(&e); {
		case err != nil:
			return
		case e.Handled != nil:
			p.handled.Store(*e.Handled)
		default:
			p.events <- e
		}
	}
}

func (s system) command(o order) ([]string, error) {
	encoded, err := json.Marshal(o)
	switch {
	case err != nil:
		return nil, err
	case s.script == "":
		self, err := os.Executable()
		return []string{self, "child", string(encoded)}, err
	case s.name == pythonSystem.name:
		return pythonCommand(string(encoded)), nil
	case o.Profile != "":
		dir, name := filepath.Split(o.Profile)
		return []string{"node", "--cpu-prof", "--cpu-prof-dir=" + dir, "--cpu-prof-name=" + name + ".cpuprofile", s.script, string(encoded)}, nil
	}
	return []string{"node", s.script, string(encoded)}, nil
}

// proceed tells the child to take its next step.
func (p *process) proceed() error {
	_, err := io.WriteString(p.input, "\n")
	return err
}

// next waits for the child's next event.
func (p *process) next() (event, error) {
	e, ok := <-p.events
	if !ok {
		return e, errors.Join(fmt.Errorf("%s ended early", p.name), p.cmd.Wait())
	}
	return e, nil
}

// step is proceed and then next.
func (p *process) step() (event, error) {
	if err := p.proceed(); err != nil {
		return event{}, err
	}
	return p.next()
}

// stop asks the child to end, and waits until it has.
func (p *process) stop() error {
	_ = p.input.Close()
	for range p.events {
	}
	if err := p.cmd.Wait(); err != nil {
		return fmt.Errorf("%s: %w", p.name, err)
	}
	return nil
}

// perform runs a child whose role ends with one event, and times it.
func (t *trial) perform(ctx context.Context, o order) (event, time.Duration, error) {
	p, err := t.spawn(ctx, o)
	if err != nil {
		return event{}, 0, err
	}
	start := time.Now()
	e, err := p.step()
	if err != nil {
		return event{}, 0, err
	}
	elapsed := time.Since(start)
	return e, elapsed, p.stop()
}

// A group is children that start and stop together.
type group []*process

func (g group) handled() (n int) {
	for _, p := range g {
		n += int(p.handled.Load())
	}
	return n
}

func (g group) sum(of func(pid int) float64) (total float64) {
	for _, p := range g {
		total += of(p.cmd.Process.Pid)
	}
	return total
}

func (g group) proceed() (err error) {
	for _, p := range g {
		err = errors.Join(err, p.proceed())
	}
	return err
}

func (g group) stop() (err error) {
	for _, p := range g {
		err = errors.Join(err, p.stop())
	}
	return err
}
