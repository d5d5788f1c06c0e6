package db

import "errors"

// IsLeaseLost says whether err is the fence's refusal of a claim that is over
// (SQLSTATE QF001): its lease ran out, or its job was handed back, cancelled or
// taken over. The transaction is aborted. Stop, and drop the work.
func IsLeaseLost(err error) bool { return hasCode(err, "QF001") }

// IsAlreadyFinished says whether err reports that this very claim has finished
// its job in an earlier transaction (SQLSTATE QF002). That commit stands, so do
// not repeat its writes.
func IsAlreadyFinished(err error) bool { return hasCode(err, "QF002") }

// IsUnfenced says whether err is a guarded table's refusal of a write in a
// transaction that has not passed the fence (SQLSTATE QF003).
func IsUnfenced(err error) bool { return hasCode(err, "QF003") }

// IsStepSaved says whether err reports that the job has saved a step of this name
// before (SQLSTATE QF004). The transaction is aborted, so its writes are not repeated.
func IsStepSaved(err error) bool { return hasCode(err, "QF004") }

// HasMovedOn says whether err is the refusal of an operator's action on a job that no
// longer has the Revision that was given (SQLSTATE QF005). Nothing was changed.
func HasMovedOn(err error) bool { return hasCode(err, "QF005") }

// [Queries.FinishJobs], [Queries.RenewJobs] and [Queries.CheckJob] answer with a
// verdict instead of an error. Any verdict but these means that the lease is lost.
const (
	VerdictAccepted = "accepted" // the claim was live
	VerdictBusy     = "busy"     // another transaction holds the job's row; ask again
	VerdictFinished = "finished" // this claim has already finished the job
)

// hasCode reads the errors of pgx and of lib/pq, wrapped or not.
func hasCode(err error, code string) bool {
	var coded interface{ SQLState() string }
	return errors.As(err, &coded) && coded.SQLState() == code
}
