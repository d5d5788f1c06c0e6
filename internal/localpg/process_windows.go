package localpg

import "os/exec"

// Start refuses to run on Windows. These let package jobstest compile there, for
// use with a server that is already running.

func runAs(*exec.Cmd, *account) {}

func detach(*exec.Cmd) {}
