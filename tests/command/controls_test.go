package command_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEnqueueDebounces(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	edit := []string{"--unique-key", "doc", "--unique-while", "pending", "--on-duplicate", "replace", "--delay", "1h"}
	id := sh.enqueue(append([]string{"k", "1"}, edit...)...)[0]
	out := sh.ok(append([]string{"enqueue", "k", "2", "--max-delay", "10m"}, edit...)...)
	assert.Contains(t, out.stderr, "has changed the job that holds its key")
	assert.Equal(t, "(2,00:10:00)", sh.job(id, "(args, run_at - created_at)"))

	ids := sh.reading("doc,version\ndoc,3\ndoc,4").enqueue("k", "--file", "-", "--unique-field", "doc", "--on-duplicate", "replace")
	assert.Equal(t, []int64{id, id}, ids)
	assert.Equal(t, []string{"4"}, sh.query("SELECT args ->> 'version' FROM fenceq.jobs"))
}

func TestEnqueueTakesTagsAndDeadlinesFromFlagsOrFromEachRecord(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.enqueue("k", "--tag", "a,b", "-t", "order:7", "--start-by", "2099-01-01T01:00:00+01:00")
	sh.reading(`{"one": 7, "more": ["x", 8]}`+"\n"+`{"one": "y", "more": []}`).
		enqueue("k", "--file", "-", "--tag", "import", "--tag-field", "one", "--tag-field", "more")
	sh.reading("who,by\nacme,2098-01-01 00:00 UTC").enqueue("k", "--file", "-", "--tag-field", "who", "--start-by-field", "by")
	assert.Equal(t, []string{`{"a,b",order:7} 2099-01-01 00:00:00`, "{7,8,import,x}", "{import,y}", "{acme} 2098-01-01 00:00:00"},
		sh.query("SELECT concat_ws(' ', tags, start_by AT TIME ZONE 'UTC') FROM fenceq.jobs ORDER BY id"))
}

func TestBadTagsDeadlinesAndModesAreNamed(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	for message, flags := range map[string][]string{
		"needs a unique_key": {"--on-duplicate", "replace"}, "keep or replace": {"--unique-key", "u", "--on-duplicate", ""},
		"--max-delay: ": {"--max-delay", "-1s"}, "--start-by ": {"--start-by", "2099-01-01"},
		"tag must not be empty": {"--tag", ""}, "valid UTF-8": {"--tag", "\xff"}, "the limit is 16": slices.Repeat([]string{"-t", "t"}, 17),
		"--tag-field is empty": {"--tag-field", ""}, "--start-by-field is empty": {"--start-by-field", ""},
		"start-by-field": {"--start-by", "@4000000000", "--start-by-field", "by"},
	} {
		sh.fails(2, message, append([]string{"enqueue", "k"}, flags...)...)
	}
	byTag := []string{"enqueue", "k", "--file", "-", "--tag-field", "t"}
	sh.reading("t,n\na,1\n,2").fails(1, "line 3: a tag must not be empty", byTag...)
	for _, record := range []string{`{}`, `{"t": null}`, `{"t": ["a", null]}`, `{"t": {}}`} {
		sh.reading(record).fails(1, `line 1: the record has no field "t"`, byTag...)
	}
	sh.reading("by,n\n@4000000000,1\nsoon,2").fails(1, `line 3: in the field "by", "soon" is not a time`, "enqueue", "k", "--file", "-", "--start-by-field", "by")
	assert.Empty(t, sh.query("SELECT id FROM fenceq.jobs"))
}
