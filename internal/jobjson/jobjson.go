// Package jobjson writes jobs as fenceq.enqueue_jobs reads them, for package jobs
// and the command alike.
package jobjson

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"time"
	"unicode/utf8"

	"github.com/fenceq/fenceq/db"
)

// A Head is a job's JSON object up to where its args go. Jobs that differ only in
// their args share one.
type Head []byte

// NewHead encodes all of job but its Args. Its distribution key may be nil.
func NewHead(job *db.EnqueueJobParams, distributionKey *string) (Head, error) {
	names := []*string{&job.Kind, job.Queue, job.UniqueKey, job.ConcurrencyKey, distributionKey}
	for i := range job.Tags {
		names = append(names, &job.Tags[i])
	}
	for _, name := range names {
		if name != nil && !utf8.ValidString(*name) { // JSON would mend it, and make two keys one
			return nil, fmt.Errorf("%q is not valid UTF-8", *name)
		}
	}
	var delay, maxDelay string
	if job.Delay != nil {
		delay = Interval(*job.Delay)
	}
	if job.MaxDelay != nil {
		maxDelay = Interval(*job.MaxDelay)
	}
	object, err := json.Marshal(&struct {
		Kind            string          `json:"kind"`
		Queue           *string         `json:"queue,omitempty"`
		RunAt           *time.Time      `json:"run_at,omitempty"`
		Delay           string          `json:"delay,omitempty"`
		Priority        *int32          `json:"priority,omitempty"`
		MaxAttempts     *int32          `json:"max_attempts,omitempty"`
		UniqueKey       *string         `json:"unique_key,omitempty"`
		UniqueWhile     *string         `json:"unique_while,omitempty"`
		Metadata        json.RawMessage `json:"metadata,omitempty"`
		ConcurrencyKey  *string         `json:"concurrency_key,omitempty"`
		DependsOn       []int64         `json:"depends_on,omitempty"`
		RunRegardless   *bool           `json:"run_regardless,omitempty"`
		ParentID        *int64          `json:"parent_id,omitempty"`
		OnDuplicate     *string         `json:"on_duplicate,omitempty"`
		MaxDelay        string          `json:"max_delay,omitempty"`
		StartBy         *time.Time      `json:"start_by,omitempty"`
		Tags            []string        `json:"tags,omitempty"`
		DistributionKey *string         `json:"distribution_key,omitempty"`
	}{
		job.Kind, job.Queue, job.RunAt, delay, job.Priority, job.MaxAttempts, job.UniqueKey, job.UniqueWhile,
		job.Metadata, job.ConcurrencyKey, job.DependsOn, job.RunRegardless, job.ParentID,
		job.OnDuplicate, maxDelay, job.StartBy, job.Tags, distributionKey,
	})
	if err != nil {
		return nil, err
	}
	return append(object[:len(object)-1], `,"args":`...), nil
}

// A Job is one element of an array. Its Args are valid JSON, and are not scanned again.
type Job struct {
	Head Head
	Args json.RawMessage
}

// Size is how many bytes the job adds to an array, at most.
func (j Job) Size() int { return len(j.Head) + len(j.Args) + len("},") }

// Array writes the jobs as the JSON array that enqueue_jobs reads.
func Array(jobs []Job) json.RawMessage {
	return array(jobs, func(buf []byte, job Job) []byte {
		buf = append(buf, job.Head...)
		buf = append(buf, job.Args...)
		return append(buf, '}')
	})
}

// ArgsArray writes only the jobs' args, as the JSON array that enqueue_each reads.
func ArgsArray(jobs []Job) json.RawMessage {
	return array(jobs, func(buf []byte, job Job) []byte { return append(buf, job.Args...) })
}

func array(jobs []Job, appendJob func([]byte, Job) []byte) json.RawMessage {
	size := len("[]")
	for _, job := range jobs {
		size += job.Size()
	}
	buf := append(make([]byte, 0, size), '[')
	for i, job := range jobs {
		if i > 0 {
			buf = append(buf, ',')
		}
		buf = appendJob(buf, job)
	}
	return append(buf, ']')
}

// Interval writes d as the text of an interval. It splits d, since PostgreSQL 14
// reads each field into 32 bits.
func Interval(d time.Duration) string {
	return fmt.Sprintf("%d hours %.6f seconds", int64(d/time.Hour), (d % time.Hour).Seconds())
}

// Int32 clamps n, so that a value out of range stays out of range for the database to refuse.
func Int32(n int) *int32 { return new(int32(min(max(n, math.MinInt32), math.MaxInt32))) }

// IndexNUL returns the offset of the first \u0000 in valid JSON, or -1. PostgreSQL
// cannot store that character, and its refusal does not say where it is.
func IndexNUL(text []byte) int { return indexEscape(text, `\u0000`) }

func indexEscape(text []byte, escape string) int {
	for at := 0; at < len(text); at += len(`\\`) {
		next := bytes.IndexByte(text[at:], '\\')
		if next < 0 {
			break
		}
		at += next
		if bytes.HasPrefix(text[at:], []byte(escape)) {
			return at
		}
	}
	return -1
}
