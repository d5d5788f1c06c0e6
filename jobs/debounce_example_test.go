package jobs_test

import (
	"fmt"
	"time"

	"github.com/fenceq/fenceq/jobs"
)

func ExampleOnDuplicate() {
	ctx, pool := connect()
	defer pool.Close()

	type Edit struct{ Doc, Version int }
	reindex := jobs.Define[Edit]("reindex",
		jobs.UniqueWhile("pending"), jobs.OnDuplicate("replace"), jobs.After(5*time.Second), jobs.MaxDelay(time.Minute))
	for version := 1; version <= 40; version++ {
		_, err := reindex.Enqueue(ctx, pool, Edit{Doc: 7, Version: version}, jobs.Unique("doc 7"), jobs.Tags("customer:acme"))
		check(err)
	}

	var waiting []string
	check(pool.QueryRow(ctx, "SELECT array(SELECT args::text FROM fenceq.jobs)").Scan(&waiting))
	fmt.Println(waiting)
	// Output: [{"Doc": 7, "Version": 40}]
}
