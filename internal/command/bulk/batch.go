package bulk

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/fenceq/fenceq/internal/command/jobfile"
)

// A batch is sent once it reaches either bound.
const (
	batchJobs  = 5000
	batchBytes = 2 << 20
)

// A Template is what the jobs have in common, keyed as enqueue_jobs wants it.
type Template struct {
	Kind           string          `json:"kind"`
	Queue          string          `json:"queue"`
	Priority       int             `json:"priority,omitzero"`
	RunAt          time.Time       `json:"run_at,omitzero"`
	Delay          string          `json:"delay,omitzero"` // an interval, counted on the database's clock
	MaxAttempts    *int            `json:"max_attempts,omitzero"`
	Metadata       json.RawMessage `json:"metadata,omitzero"`
	UniqueKey      *string         `json:"unique_key,omitzero"`
	UniqueWhile    string          `json:"unique_while,omitzero"`
	ConcurrencyKey *string         `json:"concurrency_key,omitzero"`
	DependsOn      []int64         `json:"depends_on,omitzero"`
	RunRegardless  bool            `json:"run_regardless,omitzero"`

	// The fields of each job's args that hold its keys.
	UniqueField      string `json:"-"`
	ConcurrencyField string `json:"-"`
}

type job struct {
	line int
	text []byte // one element of enqueue_jobs' array
}

type batch []job

func (b batch) array() json.RawMessage {
	size := 2
	for _, j := range b {
		size += len(j.text) + 1
	}
	array := append(make([]byte, 0, size), '[')
	for i, j := range b {
		if i > 0 {
			array = append(array, ',')
		}
		array = append(array, j.text...)
	}
	return append(array, ']')
}

// An encoder turns records into jobs.
type encoder struct {
	shared []byte      // the template as JSON, without its closing brace
	keys   [][2]string // an argument of enqueue_jobs, and the field that fills it
}

func newEncoder(t Template) (*encoder, error) {
	shared, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	e := &encoder{shared: shared[:len(shared)-1]}
	if t.UniqueField != "" {
		e.keys = append(e.keys, [2]string{"unique_key", t.UniqueField})
	}
	if t.ConcurrencyField != "" {
		e.keys = append(e.keys, [2]string{"concurrency_key", t.ConcurrencyField})
	}
	return e, nil
}

func (e *encoder) encode(rec jobfile.Record) (job, error) {
	text := append(make([]byte, 0, len(e.shared)+len(rec.Args)+16), e.shared...)
	var fields map[string]json.RawMessage
	if len(e.keys) > 0 {
		_ = json.Unmarshal(rec.Args, &fields) // args that are no object have no fields
	}
	for _, key := range e.keys {
		switch value := fields[key[1]]; {
		case len(value) > 0 && value[0] == '"':
			text = fmt.Appendf(text, `,"%s":%s`, key[0], value)
		case len(value) > 0 && (value[0] == '-' || '0' <= value[0] && value[0] <= '9'):
			text = fmt.Appendf(text, `,"%s":"%s"`, key[0], value)
		default:
			return job{}, &jobfile.Error{Line: rec.Line, Cause: fmt.Sprintf("the record has no field %q with text or a number, for its %s", key[1], key[0])}
		}
	}
	text = append(append(append(text, `,"args":`...), rec.Args...), '}')
	return job{rec.Line, text}, nil
}

// blank is a job with nothing from any record, to try the template by itself.
func (e *encoder) blank() job {
	text := string(e.shared)
	for _, key := range e.keys {
		text += fmt.Sprintf(`,"%s":"key"`, key[0])
	}
	return job{text: []byte(text + "}")}
}

// batches reads records into batches until they end or ctx does.
func (e *encoder) batches(ctx context.Context, records Source, out chan<- batch) error {
	var pending batch
	size := 0
	flush := func() error {
		select {
		case out <- pending:
			pending, size = nil, 0
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := records(func(rec jobfile.Record) error {
		j, err := e.encode(rec)
		if err != nil {
			return err
		}
		pending, size = append(pending, j), size+len(j.text)
		if len(pending) < batchJobs && size < batchBytes {
			return nil
		}
		return flush()
	})
	if err != nil || len(pending) == 0 {
		return err
	}
	return flush()
}
