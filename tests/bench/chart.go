package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// colors are those of the systems, in their order. They are mid-tones, which show on white and on black.
var colors = []string{"#2f81f7", "#8b949e", "#c58a2e"}

// A panel is bars that share a scale.
type panel struct {
	title string
	bars  []bar
}

type bar struct {
	label, color string
	summary
}

// panels are the fenced writes, and then each other rate.
func (r *results) panels() []panel {
	var panels []panel
	for _, c := range comparisons {
		var bars []bar
		for _, w := range c.ways {
			label := w.label
			if w.grouped {
				label += " (grouped)"
			}
			bars = append(bars, bar{label, colors[0], r.rateOf(w)})
		}
		panels = append(panels, panel{c.title, append(bars, bar{c.peer.label, colors[1], r.rateOf(c.peer)})})
	}
	for _, row := range rows {
		if units[row.figure] != units[rate] {
			continue
		}
		var bars []bar
		for i, s := range systems {
			bars = append(bars, bar{s.title, colors[i], r.summarize(row.workload, s.name, row.figure)})
		}
		panels = append(panels, panel{row.label, bars})
	}
	return panels
}

// chart draws the panels that have something to compare. It has no background.
func (r *results) chart() string {
	const width, left, longest, line = 880, 300, 500, 20
	var body strings.Builder
	y := 0
	for _, p := range r.panels() {
		bars := slices.DeleteFunc(p.bars, func(b bar) bool { return b.runs == 0 })
		if len(bars) < 2 {
			continue
		}
		best := 0.0
		for _, b := range bars {
			best = max(best, b.median)
		}
		y += line
		fmt.Fprintf(&body, `<text y="%d" font-weight="bold">%s (jobs a second)</text>`+"\n", y, html.EscapeString(p.title))
		for _, b := range bars {
			y += line
			length, value := b.median/best*longest, number(b.median)
			if b.cut {
				value += "†"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y, html.EscapeString(strings.ReplaceAll(b.label, "`", "")))
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="15" fill="%s"/>`, left, y-12, length, b.color)
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%s</text>`+"\n", left+length+6, y, value)
		}
		y += line / 2
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="sans-serif" font-size="14" fill="#787878">`+"\n<title>Jobs a second for each system</title>\n%[3]s</svg>\n", width, y, body.String())
}
