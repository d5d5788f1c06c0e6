package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/session"
)

// Groups and batches both put many jobs' writes in one transaction: fenceShares,
// then the functions of the accepted jobs, then commitShares.

// A share is one job's part in such a transaction: its finish, a checkpoint or a step.
type share struct {
	a *Attempt
	progress
	verdict string // of the latest fence
}

// fenceShares gives each share its verdict. Only the accepted ones may write in tx.
func fenceShares(ctx context.Context, tx *pgxTx, shares []*share) error {
	q := session.Borrow(tx)
	if err := markRewound(ctx, q, shares); err != nil {
		return err
	}
	var finishes, checkpoints, steps []*share
	for _, s := range shares {
		switch {
		case s.verdict == verdictRewound:
		case s.checkpoint != nil:
			checkpoints = append(checkpoints, s)
		case s.step != nil:
			steps = append(steps, s)
		default:
			finishes = append(finishes, s)
		}
	}
	if err := finishShares(ctx, q, finishes); err != nil {
		return err
	}
	if err := checkpointShares(ctx, q, checkpoints); err != nil {
		return err
	}
	if err := stepShares(ctx, q, steps); err != nil {
		return err
	}
	if slices.ContainsFunc(shares, (*share).accepted) && slices.ContainsFunc(shares, (*share).refused) {
		return q.MarkFenced(ctx) // any other verdict has removed the mark that guarded tables demand
	}
	return nil
}

func (s *share) accepted() bool { return s.verdict == db.VerdictAccepted }
func (s *share) refused() bool  { return !s.accepted() }

func finishShares(ctx context.Context, q *db.Queries, shares []*share) error {
	if len(shares) == 0 {
		return nil
	}
	rows, err := q.FinishJobs(ctx, finishParams(attemptsOf(shares)))
	for i, row := range rows {
		shares[i].verdict = row.Verdict
	}
	return err
}

func checkpointShares(ctx context.Context, q *db.Queries, shares []*share) error {
	if len(shares) == 0 {
		return nil
	}
	var arg db.StoreCheckpointsParams
	arg.JobIDs, arg.Epochs = idsAndEpochs(attemptsOf(shares))
	for _, s := range shares {
		arg.Checkpoints = append(arg.Checkpoints, s.checkpoint)
	}
	verdicts, err := q.StoreCheckpoints(ctx, arg)
	for i, verdict := range verdicts {
		shares[i].verdict = verdict
	}
	return err
}

func stepShares(ctx context.Context, q *db.Queries, shares []*share) error {
	if len(shares) == 0 {
		return nil
	}
	var arg db.StoreStepsParams
	arg.JobIDs, arg.Epochs = idsAndEpochs(attemptsOf(shares))
	for _, s := range shares {
		arg.Steps, arg.Results = append(arg.Steps, s.step.name), append(arg.Results, s.step.known)
		arg.SavedBefore = append(arg.SavedBefore, s.a.savedSteps())
	}
	verdicts, err := q.StoreSteps(ctx, arg)
	for i, verdict := range verdicts {
		shares[i].verdict = verdict
	}
	return err
}

// setStepResults stores the results that the steps' functions have computed.
func setStepResults(ctx context.Context, q *db.Queries, shares []*share) error {
	var arg db.SetStepResultsParams
	for _, s := range shares {
		if s.step != nil && s.step.computed != nil {
			arg.JobIDs, arg.Steps = append(arg.JobIDs, s.a.Claim.JobID), append(arg.Steps, s.step.name)
			arg.Results = append(arg.Results, s.step.computed)
		}
	}
	if len(arg.JobIDs) == 0 {
		return nil
	}
	return q.SetStepResults(ctx, arg)
}

func attemptsOf(shares []*share) []*Attempt {
	attempts := make([]*Attempt, len(shares))
	for i, s := range shares {
		attempts[i] = s.a
	}
	return attempts
}

var errCommitUnknown = errors.New("it is unknown whether a COMMIT landed")

// commitShares commits, and finds out what happened if the reply is lost. After an error
// nothing was committed, unless it wraps errCommitUnknown. The leases are then given up.
func commitShares(ctx context.Context, tx *pgxTx, accepted []*share) error {
	if err := setStepResults(ctx, session.Borrow(tx), accepted); err != nil {
		return err
	}
	commitErr := tx.commit(ctx)
	if commitErr == nil || !unanswered(commitErr) {
		return commitErr
	}
	// The jobs committed together or not at all, so the first one that can tell speaks for all.
	why := commitErr
	for _, s := range accepted {
		landed, verdict, err := s.a.checkCommit(s.progress)
		if landed {
			return nil
		}
		if verdict == db.VerdictAccepted {
			return commitErr
		}
		if err != nil && !errors.Is(err, errSameCheckpoint) {
			why = err
			break
		}
	}
	unknown := fmt.Errorf("%w: %w", errCommitUnknown, pgerr.Explain(why))
	for _, s := range accepted {
		_ = s.a.giveUp(unknown)
	}
	return unknown
}
