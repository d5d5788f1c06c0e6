package dashboard

import "github.com/fenceq/fenceq/db"

// controls is a job's form. It names the job as it is shown, so that a stale page changes nothing.
type controls struct {
	JobID      int64
	Revision   string
	Dependents int64 // how many the confirmation of a cancel counts
	Buttons    []button
}

type button struct{ Verb, Label, Confirm string }

// relatives are the jobs that share a job's fate. Lists do not load them.
type relatives struct {
	db.CountDependentsRow
	children int64 // that have not ended
}

// newControls offers what suits a job in that state, as shownState names it. The database decides.
func newControls(id int64, revision, state string, others relatives) controls {
	c := controls{JobID: id, Revision: revision, Dependents: others.Waiting}
	cancel := button{"cancel", "Cancel", others.cancelQuestion()}
	switch state {
	case "done":
	case "failed", "cancelled":
		c.Buttons = []button{{"retry", "Retry", ""}}
		if others.Cancelled > 0 {
			c.Buttons = append(c.Buttons, button{"retry-with-dependents", "Retry with " + counted(others.Cancelled, "dependent"), ""})
		}
		if state == "failed" {
			c.Buttons = append(c.Buttons, button{"dismiss", "Cancel",
				"Cancel this dead letter, and any descendants? It keeps its error, and can still be retried."})
		}
	case "scheduled":
		c.Buttons = []button{{"retry", "Run now", ""}, cancel}
	case "running":
		c.Buttons = []button{{"expire", "Expire lease", "Take this job from its worker? That costs the attempt."}, cancel}
	case "uncertain":
		c.Buttons = []button{
			{"delivered", "It arrived", "End this job as delivered? It will not be sent again."},
			{"resend", "Send again", "Send this again? If the earlier attempt arrived, the receiver gets it twice."},
			cancel,
		}
	default:
		c.Buttons = []button{cancel}
	}
	return c
}

func (r relatives) cancelQuestion() string {
	question := "Cancel this job? Its worker can commit nothing more, and any descendants are cancelled too."
	if r.children > 0 {
		question += " Children that have not ended: " + count(r.children) + "."
	}
	if r.Waiting > 0 {
		question += " That also cancels " + r.waitingInWords() + "."
	}
	return question
}

func (r relatives) waitingInWords() string {
	if r.More {
		return "at least " + counted(r.Waiting, "dependent job")
	}
	return counted(r.Waiting, "dependent job")
}
