package command_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestEnqueueTakesAParentFromAFlagOrFromEachRecord(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.reading(numbered(3)).enqueue("parent", "--file", "-")
	sh.ok("cancel", "3")
	byField := []string{"enqueue", "child", "--file", "-", "--parent-field", "of"}

	sh.fails(2, "job 3, which has ended as cancelled", "enqueue", "child", "--parent", "3")
	sh.fails(2, "job 0, which is unknown", "enqueue", "child", "--parent", "0")
	sh.fails(2, "--parent", "enqueue", "child", "--parent", "")
	sh.fails(2, "--parent-field is empty", "enqueue", "child", "--parent-field", "")
	sh.fails(2, "parent-field", "enqueue", "child", "--parent", "1", "--parent-field", "of")
	sh.reading("of,n\n1,a\n3,b").fails(1, "line 3: parent_id names job 3, which has ended", byField...)
	sh.reading("of,n\n1,a\n,b").fails(1, `line 3: the field "of" holds "", which is not a job id`, byField...)
	sh.reading(`{"of": null}`).fails(1, `line 1: the record has no field "of"`, byField...)

	sh.enqueue("child", "--parent", "1")
	sh.reading(numbered(2)).enqueue("child", "--file", "-", "--parent", "2")
	sh.reading("of,n\n2,a\n1,b").ok(byField...)
	sh.reading(`{"of": 2}`).ok(byField...)
	assert.Equal(t, []string{"1", "2", "2", "2", "1", "2"}, sh.query("SELECT parent_id FROM fenceq.jobs WHERE kind = 'child' ORDER BY id"))
}

func TestAProgramIsToldItsParentAndCanAddASibling(t *testing.T) {
	t.Parallel()
	sh := newShell(t).with("FENCEQ_PARENT_ID=inherited")
	parent := sh.enqueue("parent", "--queue", "elsewhere")[0]
	sh.enqueue("child", "--parent", fmt.Sprint(parent))
	sh.enqueue("loner")
	sh.ok("work", "--until-empty", "--", "sh", "-c", `
		[ "$FENCEQ_KIND" != child ] || "$0" enqueue sibling --parent "$FENCEQ_PARENT_ID" >&2
		echo "$FENCEQ_KIND of <$FENCEQ_PARENT_ID>"`, testdb.Fenceq(t))
	assert.Equal(t, []string{"child of <1>", "loner of <>", "sibling of <1>"},
		sh.query("SELECT result #>> '{}' FROM fenceq.jobs WHERE state = 'done' ORDER BY id"))
}
