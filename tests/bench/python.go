package main

import (
	"cmp"
	"os"
)

// pythonSystem is fenceq through its Python package.
var pythonSystem = system{
	name:       "python",
	title:      "fenceq from Python",
	script:     "python/child.py",
	granted:    true,
	unfinished: fenceqSystem.unfinished,
	done:       fenceqSystem.done,
}

// pythonCommand runs the child with the checkout's package, and the interpreter that the tests use.
func pythonCommand(order string) []string {
	python := cmp.Or(os.Getenv("FENCEQ_TEST_PYTHON"), "python3")
	return []string{"env", "PYTHONPATH=../../clients/python/src", python, pythonSystem.script, order}
}

// pythonTable pairs each workload "py-NAME" with Go's workload NAME.
func (r *results) pythonTable() string {
	var lines [][]string
	for _, row := range []row{
		{"Drain, 100 at once", "drain100", rate},
		{"Worker CPU for such a job", "drain100", workerMicros},
		{"A fenced write in each job's own commit", "write", rate},
		{"Worker CPU for such a job", "write", workerMicros},
	} {
		own := r.summarize("py-"+row.workload, pythonSystem.name, row.figure)
		fromGo := r.summarize(row.workload, fenceqSystem.name, row.figure)
		if own.runs > 0 {
			lines = append(lines, []string{row.label, units[row.figure], own.String(), fromGo.String(), ratio(own, fromGo)})
		}
	}
	return table("### From Python", []string{"Workload", "Unit", "Python", "Go", "Ratio"}, lines)
}
