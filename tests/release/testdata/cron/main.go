// Command cron answers questions with the release's evaluator. It is built in the release's tree,
// beside a copy of internal/scheduler/cron.go. It reads a JSON array of questions, and prints one of answers.
package main

import (
	"encoding/json"
	"log"
	"os"
	"strings"
	"time"
)

type question struct {
	Cron, Zone   string
	DueAt, Clock time.Time
}

type answer struct {
	Error          string
	Tick, NextTick time.Time
}

func ask(q question) answer {
	c, err := ParseCron(q.Cron, q.Zone)
	if err != nil {
		return answer{Error: err.Error()}
	}
	// The one change of meaning: both day fields must match if either starts with a star.
	if fields := strings.Fields(q.Cron); len(fields) == 5 && (fields[2][0] == '*' || fields[4][0] == '*') {
		c.wall.DowOrDom = false
	}
	next := c.Next(q.Clock)
	if next.IsZero() {
		return answer{Error: errNever.Error()}
	}
	return answer{Tick: c.Latest(q.DueAt, q.Clock), NextTick: next}
}

func main() {
	var questions []question
	if err := json.NewDecoder(os.Stdin).Decode(&questions); err != nil {
		log.Fatal(err)
	}
	answers := make([]answer, len(questions))
	for i, q := range questions {
		answers[i] = ask(q)
	}
	if err := json.NewEncoder(os.Stdout).Encode(answers); err != nil {
		log.Fatal(err)
	}
}
