package flow

import (
	"fmt"
	"testing"
)

func TestAParentFindsItsChildrenNewestFirst(t *testing.T) {
	c := start(t)
	parent := fmt.Sprint("parent_id => ", c.enqueue())
	done := c.end(c.enqueue(parent, "tags => '{a}'"), "done")
	c.enqueue("tags => '{a}'", fmt.Sprint("parent_id => ", c.enqueue()))
	failed := c.end(c.enqueue(parent), "failed")
	due := c.enqueue(parent)

	c.finds(parent, due, failed, done)
	c.finds(parent+", max_jobs => 1", due, failed, done)
	c.finds(parent+", max_jobs => 1, search => '{'", due, failed, done)
	c.finds(parent+", state => 'failed'", failed)
	c.finds(parent+", state => 'unfinished'", due)
	c.finds(parent+", tag => 'a'", done)
}
