package main

// workflowRows each set a figure of fenceq beside the one that it is measured against.
var workflowRows = []struct {
	label, workload, figure string
	peerLabel, peerWorkload string
	peerSystem              system
}{
	{"Five steps that insert a row each", "steps", rate, "DBOS", "steps", dbosSystem},
	{"The same with group commit", "group-steps", rate, "DBOS, a commit for each step", "steps", dbosSystem},
	{"Drain of one parent's 100,000 children", "children", rate, "Drain, 100 at once", "drain100", fenceqSystem},
	{"From the last child's finish to the end of the parent's wait", "children", parentResumeMS, "", "", system{}},
	{"Drain beside a million waiting workflows", "waiting", rate, "Drain, 100 at once", "drain100", fenceqSystem},
	{"Worker memory in that drain", "waiting", memory, "Drain, 100 at once", "drain100", fenceqSystem},
	{"Signal to handler, p50", "signal", p50, "Enqueue to start", "latency", fenceqSystem},
	{"Signal to handler, p99", "signal", p99, "Enqueue to start", "latency", fenceqSystem},
}

func (r *results) workflowTable() string {
	var lines [][]string
	for _, row := range workflowRows {
		own := r.summarize(row.workload, fenceqSystem.name, row.figure)
		peer := r.summarize(row.peerWorkload, row.peerSystem.name, row.figure)
		if own.runs > 0 {
			lines = append(lines, []string{row.label, units[row.figure], own.String(), row.peerLabel, peer.String(), ratio(own, peer)})
		}
	}
	return table("### Workflows", []string{"Workload", "Unit", "fenceq", "Compared with", "Its figure", "Ratio"}, lines)
}
