package main

// typescriptSystem is fenceq through its TypeScript package.
var typescriptSystem = system{
	name:       "typescript",
	title:      "fenceq from TypeScript",
	script:     "../../clients/typescript/build/test/fleet/bench.js",
	granted:    true,
	unfinished: fenceqSystem.unfinished,
	done:       fenceqSystem.done,
}

// typescriptRows pairs each workload "ts-NAME" with a peer's workload NAME.
var typescriptRows = []struct {
	label, workload, figure string
	peer                    system
}{
	{"Drain, 2,000 at once", "drain2000", rate, graphileSystem},
	{"Drain, 100 at once", "drain100", rate, graphileSystem},
	{"Bulk enqueue", "drain2000", bulkRate, graphileSystem},
	{"A fenced write in each job's own commit", "write", rate, fenceqSystem},
}

func (r *results) typescriptTable() string {
	var lines [][]string
	for _, row := range typescriptRows {
		own := r.summarize("ts-"+row.workload, typescriptSystem.name, row.figure)
		peer := r.summarize(row.workload, row.peer.name, row.figure)
		peerName := row.peer.title
		if row.peer.name == fenceqSystem.name {
			peerName = "fenceq from Go"
		}
		if own.runs > 0 {
			lines = append(lines, []string{row.label, own.String(), peerName, peer.String(), ratio(own, peer)})
		}
	}
	return table("### From TypeScript", []string{"Workload", "Jobs/s", "Compared with", "Its figure", "Ratio"}, lines)
}
