// Package sweep looks for calls whose cost grows with the backlog. It counts the
// pages that each public function and view touches among N things, and among 10 N.
package sweep

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

var (
	full = flag.Bool("full", false, "sweep every pair of crowd, spread, kind of queue and state of the statistics")
	size = flag.Int("n", usualSize, "the smaller size of each crowd; above the default, only budgets are checked")
)

const usualSize = 300

func TestMain(m *testing.M) { testdb.Main(m) }

// A scenario is words from crowds, spreads, queues and statistics, in that order.
type scenario []string

func (s scenario) has(word string) bool { return slices.Contains(s, word) }

// The quick form has each crowd, spread, kind of queue and state of the statistics at least once.
var quick = []string{
	"due own plain stale",
	"due other limited missing",
	"due kinds plain true",
	"due keys ordered stale",
	"due onekey limited stale",
	"due keys newlimit missing",
	"scheduled held own ordered true",
	"scheduled held priorities plain stale",
	"running own plain missing",
	"running keys limited true",
	"renewed other plain true",
	"expired own plain stale",
	"parked kinds onekey limited missing",
	"parked keys ordered stale",
	"history schedules own plain stale",
	"history schedules queues plain true",
	"outdated keys plain missing",
	"dependents own plain stale",
	"workflows outdated own plain stale",
	"children steps own limited missing",
	"notices own plain true",
	"due keys fair missing",
	"turns keys fair stale",
	"turns onekey rated true",
	"turns own newlimit stale",
	"spent keys rated stale",
	"tags deadlines own plain stale",
	"late own fair missing",
	"workers own plain stale",
}

func scenarios() (all []scenario) {
	if !*full {
		for _, words := range quick {
			all = append(all, strings.Fields(words))
		}
		return all
	}
	for i, crowd := range []string{
		"due", "scheduled held", "running", "renewed", "expired", "parked", "history schedules", "outdated", "dependents",
		"workflows", "workflows outdated", "children steps", "notices", "turns", "spent", "tags deadlines", "late", "workers",
	} {
		for j, spread := range spreadsFor(crowd) {
			// The kinds of queue take turns, so that each meets every crowd, spread and state of the statistics.
			queues := queuesFor(crowd)
			for k, statistics := range []string{"true", "stale", "missing"} {
				queue := queues[(i+j+k)%len(queues)]
				all = append(all, strings.Fields(strings.Join([]string{crowd, spread, queue, statistics}, " ")))
			}
		}
	}
	return all
}

func spreadsFor(crowd string) []string {
	switch crowd {
	case "parked":
		return []string{"keys", "onekey", "other keys", "other onekey", "kinds keys", "kinds onekey", "priorities keys"}
	case "turns", "spent":
		return []string{"keys", "onekey", "other keys", "kinds keys", "priorities keys"}
	case "history schedules", "outdated", "dependents": // none of which stands in the line
		return []string{"own", "kinds", "priorities keys", "queues"}
	case "workflows", "workflows outdated", "children steps", "notices", "tags deadlines", "late", "workers":
		return []string{"own", "priorities keys", "queues"}
	}
	return []string{
		"own", "other", "kinds", "priorities", "keys", "onekey", "queues",
		"kinds priorities", "kinds keys", "other onekey", "priorities keys",
	}
}

func queuesFor(crowd string) []string {
	switch crowd {
	case "parked":
		return []string{"limited", "ordered"}
	case "turns":
		return []string{"fair", "rated"}
	case "spent":
		return []string{"rated"}
	case "renewed": // under limits, every running job is hidden like a renewed one
		return []string{"plain", "newlimit"}
	}
	return []string{"plain", "limited", "ordered", "newlimit", "fair", "rated"}
}

func TestG11NoCallGrowsWithWhatItWasNotAskedFor(t *testing.T) {
	// On a server of its own no other test's snapshot keeps dead rows, and nothing gathers statistics.
	server := testdb.OwnServer(t, localpg.Options{Settings: map[string]string{"autovacuum": "off"}})
	admin := testdb.Connect(t, server.DatabaseURL("template1"))
	for _, s := range scenarios() {
		t.Run(strings.Join(s, "-"), func(t *testing.T) {
			testdb.Exec(t, admin, "DROP DATABASE IF EXISTS sweep WITH (FORCE)")
			testdb.Exec(t, admin, "CREATE DATABASE sweep TEMPLATE postgres")
			site := newSite(t, server.DatabaseURL("sweep"), s)
			site.grow(1, *size)
			small := site.measure()
			site.grow(*size+1, 10**size)
			large := site.measure()
			for i, c := range calls {
				judge(t, s, c.name, small[i], large[i])
			}
		})
	}
}

// judge allows for indexes that gain a level. What may grow must do so in proportion, and no faster,
// except that a claim probes each kind again at each priority.
func judge(t *testing.T, s scenario, call string, small, large int) {
	t.Helper()
	figures := fmt.Sprintf("%s touched %d pages, and then %d", call, small, large)
	reason := mayGrow(call, s, *size)
	switch {
	case *size > usualSize && mayGrow(call, s, usualSize) == "":
		// It has no budget to check, and would be charged for the dead rows of other calls' large batches.
	case large <= small*3/2+30:
	case reason == "":
		t.Error(figures)
	case large > small*40 && (!s.has("kinds") || !s.has("priorities")):
		t.Errorf("%s, which is out of proportion (%s)", figures, reason)
	default:
		t.Logf("%s (%s)", figures, reason)
	}
}

func TestTheSweepHasEveryPublicFunctionAndView(t *testing.T) {
	var swept []string
	for _, c := range calls {
		name, _, _ := strings.Cut(c.name, " ")
		assert.Contains(t, c.query, name)
		swept = append(swept, name)
	}
	public := testdb.Get[[]string](t, testdb.New(t), "SELECT array_agg(name) FROM fenceq.public_object")
	assert.ElementsMatch(t, public, slices.Compact(slices.Sorted(slices.Values(swept))))
}
