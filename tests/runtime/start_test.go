package runtime_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func TestRunRefusesABadSetUpAndNamesTheCause(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	ok := work.Handle(succeed)
	for cause, cfg := range map[string]jobs.Config{
		"Config.Concurrency":     {Concurrency: -1},
		"Config.Lease":           {Lease: 30},
		"Config.Poll":            {Poll: -time.Second},
		"Config.Version":         {Version: strings.Repeat("v", 256)},
		"Config.WaitForDatabase": {WaitForDatabase: -1},
		"Config.Middleware":      {Middleware: []jobs.Middleware{nil}},
		`queue "a"`:              {Queues: map[string]int{"a": -1}},
		`claim from queue ""`:    {Queues: map[string]int{"": 1, "fine": 1}},
	} {
		assert.ErrorContains(t, jobs.Run(ctx, pool, cfg, ok), cause)
	}
	for cause, handlers := range map[string][]jobs.Handler{
		"at least one handler": nil,
		"two handlers":         {ok, ok},
		"no function":          {work.Handle(nil)},
		"no name":              {jobs.Define[task]("").Handle(succeed)},
		"timeout":              {ok.WithTimeout(-1)},
	} {
		assert.ErrorContains(t, jobs.Run(ctx, pool, jobs.Config{}, handlers...), cause)
	}
}

func TestRunNeedsASchemaThatIsNewEnough(t *testing.T) {
	t.Parallel()
	cfg, handler := jobs.Config{UntilEmpty: true}, work.Handle(succeed)
	assert.ErrorContains(t, jobs.Run(t.Context(), testdb.Empty(t), cfg, handler), "run `fenceq migrate`")

	pool := testdb.New(t)
	current := testdb.Get[int64](t, pool, "SELECT fenceq.schema_version()")
	pretend := func(version int64) {
		testdb.Exec(t, pool, fmt.Sprintf("CREATE OR REPLACE FUNCTION fenceq.schema_version() RETURNS bigint LANGUAGE sql AS 'SELECT %d'", version))
	}
	pretend(1)
	assert.ErrorContains(t, jobs.Run(t.Context(), pool, cfg, handler), "run `fenceq migrate`")
	pretend(23) // which has the new tables, but not their functions
	assert.ErrorContains(t, jobs.Run(t.Context(), pool, cfg, handler), "at version 23 and this program needs 24")
	pretend(current + 1)
	assert.NoError(t, jobs.Run(t.Context(), pool, cfg, handler))
}

func TestAWorkerRoleIsEnoughAndOnlyForItsQueues(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	role, url := testdb.Role(t, urlOf(pool))
	testdb.Exec(t, pool, "SELECT fenceq.grant_access($1::text::regrole, 'worker', '{default}')", role)
	limited := testdb.Open(t, url)
	enqueue(t, pool)
	w := drain(t, limited, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		if _, err := j.Dependencies(ctx); err != nil {
			return err
		}
		return j.Checkpoint(ctx, 1, nil)
	}))
	w.expect("done")
	assert.Empty(t, w.logs())

	err := jobs.Run(t.Context(), limited, jobs.Config{Queues: map[string]int{"secret": 1}}, work.Handle(succeed))
	require.ErrorContains(t, err, "42501")
}
