// Package worker is the engine behind jobs.Run. Package jobs is its typed API, and
// documents what users may rely on.
//
// [Run] makes one worker, which has these parts:
//
//	start.go      waits for a database with the right schema
//	queue.go      claims jobs and starts their handlers, one goroutine for each queue
//	renew.go      renews the leases of all attempts, and gives up those that run out
//	doubts.go     has a lease renewed at once if its job may have been revoked
//	finisher.go   finishes in batches the jobs whose handlers returned nil
//	listen.go     keeps the connection for renewals, and hears on it of new jobs
//	poll.go       asks about many idle queues in one call
//	conns.go      makes the worker's own calls, on connections of its own
//	semaphore.go  bounds how many of those calls run at once
//	limit.go      makes calls smaller after one has timed out
//	report.go     lists the worker in the view workers
//	health.go     knows from those calls whether the database answers
//
// A [Control] answers probes, and owns the places (places.go) that claims fill. On a Citus
// coordinator, cluster.go adds a worker for each other node, and they all share those places.
//
// Each claim becomes an [Attempt], which goes through these steps:
//
//	attempt.go   the handler runs; phase.go says where the attempt stands
//	fenced.go    the handler writes behind the fence; write.go commits such a write
//	steps.go     a workflow replays and saves its steps; await.go makes it wait
//	steptx.go    a step commits only together with its result
//	progress.go  checkpoints and steps are checked against what the database has
//	end.go       the end is decided, recorded in the database and announced
//
// Many jobs can write in one transaction:
//
//	lobby.go     jobs wait to be taken together
//	shared.go    their transaction passes the fence, and commits
//	grouper.go   group commit forms its groups; group.go runs one
//	batch.go     a batch handler gets its jobs; batchfinish.go finishes them
//
// The sub-packages of jobs reach an attempt or a handler through a [Ref].
package worker
