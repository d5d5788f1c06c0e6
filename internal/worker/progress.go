package worker

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// A progress is what a write stores about a job that goes on: a checkpoint or a step.
// A finish has neither.
type progress struct {
	checkpoint json.RawMessage
	step       *step
}

func (p progress) finishes() bool { return p.checkpoint == nil && p.step == nil }

// noteProgress takes what has been committed. The caller holds a.mu.
func (a *Attempt) noteProgress(p progress) {
	if p.step != nil {
		a.steps.count++
	} else {
		a.checkpoint = checkpoint{state: p.checkpoint, ours: true}
	}
}

var errSameCheckpoint = errors.New("the stored checkpoint does not tell this write from the previous one")

// landed asks whether the write of p has committed, and how the claim stands.
func (a *Attempt) landed(ctx context.Context, q *db.Queries, p progress) (landed bool, verdict string, err error) {
	id, epoch := a.Claim.JobID, a.Claim.Epoch
	if p.checkpoint == nil {
		row, err := q.CheckJob(ctx, db.CheckJobParams{JobID: id, Epoch: epoch})
		if p.step != nil && err == nil && row.Verdict == db.VerdictAccepted {
			// check_job has waited the write out, so a step that is missing now stays missing.
			saved, err := q.GetSteps(ctx, db.GetStepsParams{JobID: id, Epoch: epoch})
			if db.IsLeaseLost(err) { // just now. As an error it would pass for a refusal of the write
				return false, pgerr.Server(err).Detail, nil
			}
			return len(saved) > int(a.savedSteps()), row.Verdict, err
		}
		return p.step == nil && row.Verdict == db.VerdictFinished, row.Verdict, err
	}
	row, err := q.CheckCheckpoint(ctx, db.CheckCheckpointParams{JobID: id, Epoch: epoch, Before: a.LastCheckpoint(), After: p.checkpoint})
	live := row.Verdict == db.VerdictAccepted
	if err == nil && live && row.IsBefore == row.IsAfter {
		return false, "", errSameCheckpoint
	}
	return live && row.IsAfter, row.Verdict, err
}

// An asynchronous failover or a restore can keep a claim and drop its later commits. The
// job is then rewound, and a handler that went on would skip the work of those commits.
// So an attempt that has stored progress asks for it before each further write.

const verdictRewound = "rewound"

var errRewound = errors.New("the database no longer has this attempt's last checkpoint or step")

// ownProgress returns what to ask for before the write of next: the latest checkpoint and
// the number of steps. Each is zero unless this attempt has changed it.
func (a *Attempt) ownProgress(next progress) (checkpoint json.RawMessage, steps int32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.checkpoint.ours {
		checkpoint = a.checkpoint.state
	}
	if a.steps.count > a.Claim.Steps && next.step == nil { // save_step counts the steps itself
		steps = a.steps.count
	}
	return checkpoint, steps
}

// progressStands gives the lease up if the job is rewound.
func (a *Attempt) progressStands(ctx context.Context, q *db.Queries, next progress) error {
	checkpoint, steps := a.ownProgress(next)
	if checkpoint == nil && steps == 0 {
		return nil
	}
	rewound, err := q.IsRewound(ctx, db.IsRewoundParams{JobID: a.Claim.JobID, Epoch: a.Claim.Epoch, Checkpoint: checkpoint, Steps: steps})
	if rewound {
		return a.giveUp(errRewound)
	}
	return err
}

// markRewound is progressStands for many jobs. It gives each share the verdict rewound, or none.
func markRewound(ctx context.Context, q *db.Queries, shares []*share) error {
	var arg db.FindRewoundParams
	for _, s := range shares {
		s.verdict = ""
		if checkpoint, steps := s.a.ownProgress(s.progress); checkpoint != nil || steps > 0 {
			arg.JobIDs, arg.Epochs = append(arg.JobIDs, s.a.Claim.JobID), append(arg.Epochs, s.a.Claim.Epoch)
			arg.Checkpoints, arg.Steps = append(arg.Checkpoints, checkpoint), append(arg.Steps, steps)
		}
	}
	if len(arg.JobIDs) == 0 {
		return nil
	}
	rewound, err := q.FindRewound(ctx, arg)
	for _, s := range shares {
		if slices.Contains(rewound, s.a.Claim.JobID) {
			s.verdict = verdictRewound
		}
	}
	return err
}

// finishUnlessRewound is finish_jobs with that one more verdict.
func finishUnlessRewound(ctx context.Context, q *db.Queries, batch []*Attempt) ([]db.Verdict, error) {
	if !slices.ContainsFunc(batch, (*Attempt).hasProgressed) {
		return q.FinishJobs(ctx, finishParams(batch))
	}
	shares := make([]*share, len(batch))
	for i, a := range batch {
		shares[i] = &share{a: a}
	}
	if err := markRewound(ctx, q, shares); err != nil {
		return nil, err
	}
	sound := slices.DeleteFunc(slices.Clone(shares), func(s *share) bool { return s.verdict == verdictRewound })
	err := finishShares(ctx, q, sound)
	rows := make([]db.Verdict, len(shares))
	for i, s := range shares {
		rows[i] = db.Verdict{JobID: s.a.Claim.JobID, Verdict: s.verdict}
	}
	return rows, err
}

func (a *Attempt) hasProgressed() bool {
	checkpoint, steps := a.ownProgress(progress{})
	return checkpoint != nil || steps > 0
}
