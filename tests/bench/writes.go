package main

import "fmt"

// This file lays out the workloads in which each job writes a row, for the report and the chart.

// A write is one way to finish a job together with its row.
type write struct {
	label, workload, system string
	grouped                 bool // many jobs share a commit
}

// A comparison is some of fenceq's ways, and the peer that they are measured against.
type comparison struct {
	title    string
	ways     []write
	peer     write
	peerName string
}

var comparisons = []comparison{
	{
		title: "The fenced write, from Go",
		ways: []write{
			{"`job.Finish`", "write", "fenceq", false},
			{"`job.Finish` with group commit", "group", "fenceq", true},
			{"A batch handler with one insert", "batch", "fenceq", true},
		},
		peer:     write{"River's `JobCompleteTx`", "write", "river", false},
		peerName: "River",
	},
	{
		title:    "The fenced write, from pgbench",
		ways:     []write{{"`claim_job` and `finish_job`", "pgbench", "fenceq", false}},
		peer:     write{"Two hand-written statements", "plain", "fenceq", false},
		peerName: "hand-written",
	},
}

func (r *results) rateOf(w write) summary { return r.summarize(w.workload, w.system, rate) }

func (r *results) writeTable(c comparison) string {
	var lines [][]string
	peer := r.rateOf(c.peer)
	for _, w := range c.ways {
		plain, guarded := r.rateOf(w), r.summarize(w.workload+guardSuffix, w.system, rate)
		if plain.runs+guarded.runs > 0 {
			lines = append(lines, []string{w.label, w.commits(), plain.String(), ratio(plain, peer), guarded.String(), ratio(guarded, plain)})
		}
	}
	if peer.runs > 0 {
		lines = append(lines, []string{c.peer.label, c.peer.commits(), peer.String(), "", "", ""})
	}
	return table("### "+c.title, []string{"Each job inserts a row", "Commits", "Jobs/s", "Ratio to " + c.peerName,
		"Jobs/s with the guard", "Ratio to unguarded"}, lines)
}

func (w write) commits() string {
	if w.grouped {
		return "grouped"
	}
	return "each job's own"
}

// ratio divides two medians. It is empty unless both were measured.
func ratio(a, b summary) string {
	if a.runs == 0 || b.runs == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f", a.median/b.median)
}
