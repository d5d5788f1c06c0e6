package main

// A system is a job queue as the parent process sees it.
type system struct {
	name, title string
	script      string // the Node or Python program that plays its roles; empty for this program
	granted     bool   // its clients connect as appRole, and not as the owner
	// What follows FROM in a query for its jobs with ids above $1. Done is empty if it keeps none.
	unfinished, done string
	evict            string // a statement that takes a frozen worker's jobs away, if waiting will not do
}

var systems = []system{fenceqSystem, riverSystem, graphileSystem}

var fenceqSystem = system{
	name:       "fenceq",
	title:      "fenceq",
	granted:    true,
	unfinished: "fenceq.live_job WHERE id > $1",
	done:       "fenceq.jobs WHERE state = 'done' AND id > $1",
}

var riverSystem = system{
	name:       "river",
	title:      "River",
	unfinished: "river_job WHERE state IN ('available', 'running', 'retryable', 'scheduled') AND id > $1",
	done:       "river_job WHERE state = 'completed' AND id > $1",
}

// Graphile Worker deletes a job when it is done.
var graphileSystem = system{
	name:       "graphile",
	title:      "Graphile Worker",
	script:     "graphile/child.js",
	unfinished: "graphile_worker._private_jobs WHERE id > $1",
	// Its locks last four hours, so the stale-worker history ends one by its own function.
	evict: "SELECT graphile_worker.force_unlock_workers(array_agg(locked_by)) FROM graphile_worker.jobs",
}
