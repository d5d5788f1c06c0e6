// Package chaos_test runs real worker processes under faults, and checks what they leave behind.
//
// The workload (workload, workflow, receiver) runs in a fleet of processes (fleet) while
// faults are injected (faults). What was acknowledged and what the database holds
// make a history (history), which the checker (checker) judges without a database.
// The long tests have the build tag chaos. See docs/faults.md.
package chaos_test

import (
	"flag"
	"log"
	"os"
	"testing"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

var seedFlag = flag.Uint64("seed", 0, "seed of the workload and the faults; 0 picks one")

func TestMain(m *testing.M) {
	if config := os.Getenv(workerEnv); config != "" {
		log.Fatal(work(config))
	}
	testdb.Main(m)
}
