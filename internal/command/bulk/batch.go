package bulk

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/jobfile"
	"github.com/fenceq/fenceq/internal/command/present"
	"github.com/fenceq/fenceq/internal/jobjson"
)

// A batch is sent once it reaches either bound.
const (
	batchJobs  = 5000
	batchBytes = 2 << 20
)

// A Template is what the jobs have in common.
type Template struct {
	Job             db.EnqueueJobParams // without its Args
	DistributionKey *string

	// The fields of each job's args that hold its keys, its parent's id and its deadline, or "".
	UniqueField       string
	ConcurrencyField  string
	DistributionField string
	ParentField       string
	StartByField      string

	TagFields []string // each holds a tag or an array of them, besides those of Job
}

func (t *Template) hasFields() bool {
	return t.UniqueField != "" || t.ConcurrencyField != "" || t.DistributionField != "" ||
		t.ParentField != "" || t.StartByField != "" || len(t.TagFields) > 0
}

type job struct {
	jobjson.Job
	line int
}

type batch []job

func (b batch) array() json.RawMessage {
	jobs := make([]jobjson.Job, len(b))
	for i, j := range b {
		jobs[i] = j.Job
	}
	return jobjson.Array(jobs)
}

// An encoder turns records into jobs.
type encoder struct {
	template Template
	blank    job // has nothing from any record, to try the template by itself
}

func newEncoder(t Template) (*encoder, error) {
	if t.UniqueField != "" {
		t.Job.UniqueKey = new("key")
	}
	if t.ConcurrencyField != "" {
		t.Job.ConcurrencyKey = new("key")
	}
	head, err := jobjson.NewHead(&t.Job, t.DistributionKey)
	if err != nil {
		return nil, err
	}
	return &encoder{template: t, blank: job{Job: jobjson.Job{Head: head, Args: json.RawMessage("{}")}}}, nil
}

func (e *encoder) encode(rec jobfile.Record) (j job, err error) {
	head := e.blank.Head
	if e.template.hasFields() {
		if head, err = e.headWithFields(rec.Args); err != nil {
			return job{}, &jobfile.Error{Line: rec.Line, Cause: err.Error()}
		}
	}
	return job{jobjson.Job{Head: head, Args: rec.Args}, rec.Line}, nil
}

func (e *encoder) headWithFields(args json.RawMessage) (_ jobjson.Head, err error) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(args, &fields) // args that are no object have no fields
	t := e.template
	if t.UniqueField != "" {
		if t.Job.UniqueKey, err = keyIn(fields, t.UniqueField, "unique_key"); err != nil {
			return nil, err
		}
	}
	if t.ConcurrencyField != "" {
		if t.Job.ConcurrencyKey, err = keyIn(fields, t.ConcurrencyField, "concurrency_key"); err != nil {
			return nil, err
		}
	}
	if t.DistributionField != "" {
		if t.DistributionKey, err = keyIn(fields, t.DistributionField, "distribution_key"); err != nil {
			return nil, err
		}
	}
	if t.ParentField != "" {
		if t.Job.ParentID, err = parentIn(fields, t.ParentField); err != nil {
			return nil, err
		}
	}
	if t.StartByField != "" {
		if t.Job.StartBy, err = deadlineIn(fields, t.StartByField); err != nil {
			return nil, err
		}
	}
	for _, field := range t.TagFields {
		tags, err := tagsIn(fields, field)
		if err != nil {
			return nil, err
		}
		t.Job.Tags = slices.Concat(t.Job.Tags, tags)
	}
	return jobjson.NewHead(&t.Job, t.DistributionKey)
}

// deadlineIn returns the time that a field holds.
func deadlineIn(fields map[string]json.RawMessage, field string) (*time.Time, error) {
	text, err := keyIn(fields, field, "start_by")
	if err != nil {
		return nil, err
	}
	deadline, err := present.ParseTime(present.Cut(*text, 100), time.Local)
	if err != nil {
		return nil, fmt.Errorf("in the field %q, %w", field, err)
	}
	return &deadline, nil
}

// tagsIn returns the tag that a field holds, or each tag of its array.
func tagsIn(fields map[string]json.RawMessage, field string) (tags []string, _ error) {
	var values []json.RawMessage
	if json.Unmarshal(fields[field], &values) != nil || values == nil {
		values = []json.RawMessage{fields[field]}
	}
	for _, value := range values {
		tag, ok := textOf(value)
		if !ok {
			return nil, fmt.Errorf("the record has no field %q with text, a number or an array of those, for its tags", field)
		}
		tags = append(tags, tag)
	}
	return tags, nil
}

// parentIn returns the job id that a field holds, as a number or as text.
func parentIn(fields map[string]json.RawMessage, field string) (*int64, error) {
	text, err := keyIn(fields, field, "parent_id")
	if err != nil {
		return nil, err
	}
	id, err := strconv.ParseInt(*text, 10, 64)
	if err != nil {
		return nil, fmt.Errorf("the field %q holds %.40q, which is not a job id", field, *text)
	}
	return &id, nil
}

func keyIn(fields map[string]json.RawMessage, field, purpose string) (*string, error) {
	key, ok := textOf(fields[field])
	if !ok {
		return nil, fmt.Errorf("the record has no field %q with text or a number, for its %s", field, purpose)
	}
	return &key, nil
}

// textOf returns a JSON string's text, or a number as it is written.
func textOf(value json.RawMessage) (text string, ok bool) {
	switch {
	case len(value) > 0 && value[0] == '"':
		err := json.Unmarshal(value, &text)
		return text, err == nil
	case len(value) > 0 && (value[0] == '-' || '0' <= value[0] && value[0] <= '9'):
		return string(value), true
	}
	return "", false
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
		pending, size = append(pending, j), size+j.Size()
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
