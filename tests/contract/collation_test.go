package contract

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// A function compares in the collation of its arguments, which the caller chooses.
func TestACaselessArgumentDoesNotMakeTwoNamesOne(t *testing.T) {
	c := start(t)
	if c.is("EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i' AND collname = 'und-x-icu')") {
		c.do("CREATE COLLATION caseless (provider = icu, locale = '@colStrength=secondary', deterministic = false)")
	} else { // a server without ICU has no such collation
		c.do(`CREATE COLLATION caseless FROM "C"`)
	}
	c.do("SELECT enqueue_job('k'), enqueue_job('K')")
	assert.Len(t, c.claims("claim_jobs('w', kinds => ARRAY['k', 'K'] COLLATE caseless)"), 2)

	role, url := testdb.Role(t, c.url)
	c.do("SELECT grant_access($1::text::regrole, unnest('{producer,worker,operator}'::text[]), '{mail}')", role)
	limited := connect(t, url)
	for _, call := range []string{"enqueue_each('k', '[1]', $1", "claim_jobs('w', $1", "pause_queue($1", "find_jobs($1"} {
		assert.Equal(t, "42501", pgError(limited.try("SELECT "+call+"::text COLLATE caseless)", "MAIL")).Code, call)
	}
}
