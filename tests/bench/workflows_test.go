package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEachWorkflowFigureStandsBesideItsPeer(t *testing.T) {
	t.Parallel()
	r := invented()
	assert.NotContains(t, r.markdown(), "Workflows", "none was measured")

	r.add("steps", "dbos", sample{Figures: map[string]float64{rate: 100}})
	r.add("group-steps", "fenceq", sample{Figures: map[string]float64{rate: 450}})
	r.add("children", "fenceq", sample{Figures: map[string]float64{rate: 600, parentResumeMS: 12}})
	text := r.markdown()
	assert.Contains(t, text, "| jobs/s | 450 (1 run) | DBOS, a commit for each step | 100 (1 run) | 4.50 |\n")
	assert.Contains(t, text, "| 600 (1 run) | Drain, 100 at once | 1,000 (1 run) | 0.60 |\n")
	assert.Contains(t, text, "| ms | 12 (1 run) |  |  |  |\n")
	assert.NotContains(t, text, "Signal")
}
