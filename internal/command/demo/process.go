package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"github.com/fenceq/fenceq/internal/command/program"
)

// A process is a worker as the demo sees it.
type process struct {
	name   string
	cmd    *exec.Cmd
	group  *program.Group
	stdin  io.Closer
	events chan event // closed once the process has exited
	err    error      // of its exit
}

func startWorker(name, root, url string) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &process{name: name, cmd: exec.Command(self, WorkerCommand, "--", name, root), events: make(chan event, 256)}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), urlVariable+"="+url), os.Stderr
	if p.stdin, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if p.group, err = program.Start(p.cmd); err != nil {
		return nil, fmt.Errorf("start worker %s: %w", name, err)
	}
	go p.listen(json.NewDecoder(stdout))
	return p, nil
}

func (p *process) listen(lines *json.Decoder) {
	for {
		var e event
		if lines.Decode(&e) != nil {
			break
		}
		p.events <- e
	}
	p.err = p.cmd.Wait()
	close(p.events)
}

// next returns the next event that is one of steps. An exit is an error unless
// it is one of them and clean.
func (p *process) next(ctx context.Context, steps ...string) (event, error) {
	for {
		select {
		case <-ctx.Done():
			return event{}, ctx.Err()
		case e, running := <-p.events:
			if !running {
				e.Step = exited
			}
			switch {
			case !running && p.err != nil:
				return e, fmt.Errorf("worker %s: %w", p.name, p.err)
			case slices.Contains(steps, e.Step):
				return e, nil
			case !running:
				return e, fmt.Errorf("worker %s exited before its part was over", p.name)
			}
		}
	}
}

// end kills the process, frozen or not, and waits until it is gone.
func (p *process) end() {
	p.group.Kill()
	for range p.events {
	}
}
