//go:build unix

package localpg

import (
	"os/exec"
	"syscall"
)

// runAs makes cmd run as user, or as the current user if that is nil.
func runAs(cmd *exec.Cmd, user *account) {
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if user != nil {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: user.uid, Gid: user.gid}
	}
}

// detach gives a command from [Server.Command] a session of its own.
func detach(cmd *exec.Cmd) { cmd.SysProcAttr.Setsid = true }
