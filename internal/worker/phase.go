package worker

// A phase is where an attempt stands. It changes under the attempt's lock.
//
//	running             -> writing, finishing   beginWrite
//	writing, finishing  -> running              endWrite, if the job goes on
//	writing, finishing  -> finished, held       endWrite, if the write ended the job
//	writing             -> suspended            endWrite, if a wait ended the claim
//	running             -> finished             noteRenewal, if the handler called finish_job itself
//	finished, held      -> recorded             conclude
//	suspended           -> recorded             conclude
//	any other           -> recording            conclude
//	recording           -> recorded             endWrite, if a write that outlived the handler ended the job
//
// The loss of the lease is no phase, since it can come in any of them.
type phase uint8

const (
	running   phase = iota // the handler runs, with no write in flight
	writing                // a Checkpoint, a step, a wait or a Hold is in flight
	finishing              // a Finish is in flight, and has taken the result
	finished               // the handler has finished the job, and has yet to return
	held                   // the handler has held its delivery, and has yet to return
	suspended              // a wait has ended the claim, and the handler has yet to return
	recording              // the handler is over, and the worker is to record the end
	recorded               // the handler is over, and has ended the job itself
)

func (p phase) writeInFlight() bool { return p == writing || p == finishing }

// endedByHandler says that the claim is over, so that there is no lease to keep.
func (p phase) endedByHandler() bool {
	return p == finished || p == held || p == suspended || p == recorded
}

// handlerOver says that the handler has returned, or was abandoned at shutdown.
func (p phase) handlerOver() bool { return p == recording || p == recorded }
