package command_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// numbered is JSON Lines with the line number in each record.
func numbered(lines int) string {
	var text strings.Builder
	for n := 1; n <= lines; n++ {
		fmt.Fprintf(&text, "{\"n\": %d}\n", n)
	}
	return text.String()
}

func TestEnqueueStoresWhatItsFlagsSay(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	plain := sh.enqueue("plain")[0]
	assert.Equal(t, "(default,plain,pending,{},0,20)", sh.job(plain, "(queue, kind, state, args, priority, max_attempts)"))

	full := sh.enqueue("it's", `{"n": 9007199254740993}`, "--queue", "q", "--priority", "-3", "--max-attempts", "2",
		"--metadata", `{"by": "me"}`, "--unique-key", "u", "--unique-while", "retained", "--concurrency-key", "c",
		"--run-at", "2099-01-31T09:00:00+01:00")[0]
	assert.Equal(t, "(q,it's,9007199254740993,-3,2,me,u,c,t)", sh.job(full,
		"(queue, kind, args->'n', priority, max_attempts, metadata->>'by', unique_key, concurrency_key, run_at = '2099-01-31T08:00:00Z')"))

	delayed := sh.enqueue("k", "--delay", "1d1h")[0]
	assert.Equal(t, "true", sh.job(delayed, "run_at - created_at BETWEEN '24 h 58 min' AND '25 h 2 min'"))

	dependent := sh.enqueue("k", "--depends-on", fmt.Sprint(plain, ",", delayed))[0]
	assert.Equal(t, "waiting", sh.job(dependent, "state"))
}

func TestEachFormatGivesTheSameJobs(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	for _, ids := range [][]int64{
		sh.enqueue("k", "--file", writeFile(t, "a.csv", "\uFEFFid;name\r\n007;Zoë\r\n\r\n8;\"a;b\"\r\n")),
		sh.enqueue("k", "--file", writeFile(t, "a.json", `[{"id":"007","name":"Zoë"},{"id":"8","name":"a;b"}]`)),
		sh.reading("{\"id\":\"007\",\"name\":\"Zoë\"}\n{\"id\":\"8\",\"name\":\"a;b\"}").enqueue("k", "--file", "-"),
		sh.reading("id:name\n007:Zoë\n8:a;b").enqueue("k", "--file", "-", "--format", "csv", "--delimiter", ":"),
	} {
		require.Len(t, ids, 2)
		assert.JSONEq(t, `{"id": "007", "name": "Zoë"}`, sh.job(ids[0], "args"))
		assert.JSONEq(t, `{"id": "8", "name": "a;b"}`, sh.job(ids[1], "args"))
	}
	assert.Contains(t, sh.ok("enqueue", "k", "--file", os.DevNull).stderr, "has no records")
}

func TestIDsComeInTheOrderOfTheRecords(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	const lines = 16000 // more than one call takes, and more ids than are kept in memory
	ids := sh.reading(numbered(lines)).enqueue("k", "--file", "-")
	require.Len(t, ids, lines)
	assert.Equal(t, []string{fmt.Sprint(lines)}, sh.query(`
		SELECT count(*) FROM unnest($1::bigint[]) WITH ORDINALITY AS printed (id, line)
		JOIN fenceq.jobs USING (id) WHERE (args->'n')::int = line`, ids))
}

func TestAFileGoesInWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	good := numbered(5050) // the fault comes after a batch has been sent
	sh.reading(good+"{oops}\n").fails(1, "standard input: line 5051: not valid JSON", "enqueue", "k", "--file", "-")
	sh.reading(good+`{"n": 1e999999}`+"\n"+numbered(9)).fails(1, "line 5051: value overflows numeric", "enqueue", "k", "--file", "-")
	sh.reading("key,n\na,1\n,2\nc,3").fails(1, "line 3: ", "enqueue", "k", "--file", "-", "--unique-field", "key")
	sh.reading("key,n\na,1").fails(1, `line 2: the record has no field "Key"`, "enqueue", "k", "--file", "-", "--unique-field", "Key")

	out := sh.reading(numbered(3)).fails(2, "priority", "enqueue", "k", "--file", "-", "--priority", "500")
	assert.NotContains(t, out.stderr, "line", "no line is to blame for a flag")
	assert.Empty(t, sh.query("SELECT id FROM fenceq.jobs"))
}

func TestAnInterruptedEnqueueAddsAndPrintsNothing(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer w.Close()
	sh.stdin = r
	p := sh.start("enqueue", "k", "--file", "-")
	require.NoError(t, r.Close())
	_, err = w.WriteString(numbered(5050))
	require.NoError(t, err)
	testdb.Eventually(t, "a batch to go in before the input ends", func() bool {
		return len(sh.query(`SELECT pid FROM pg_stat_activity
			WHERE datname = current_database() AND state = 'idle in transaction' AND backend_xid IS NOT NULL`)) > 0
	})

	p.signal(os.Interrupt)
	assert.Equal(t, outcome{code: 1, stderr: "fenceq: interrupted\n"}, p.wait())
	assert.Empty(t, sh.query("SELECT id FROM fenceq.jobs"))
}

func TestADuplicateGetsTheIDOfTheJobThatHoldsItsKey(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	holder := sh.enqueue("k", "--unique-key", "9007199254740993")[0]
	out := sh.reading(`[{"u": 9007199254740993, "t": "x"}, {"u": "b", "t": "y"}, {"u": "b", "t": "z"}]`).
		ok("enqueue", "k", "--file", "-", "--unique-field", "u", "--concurrency-field", "t")

	added := sh.query("SELECT id FROM fenceq.jobs WHERE unique_key = 'b' AND concurrency_key = 'y'")
	require.Len(t, added, 1)
	assert.Equal(t, []string{fmt.Sprint(holder), added[0], added[0]}, strings.Fields(out.stdout))
	assert.Contains(t, out.stderr, "enqueued 1 job and skipped 2 duplicates")
}
