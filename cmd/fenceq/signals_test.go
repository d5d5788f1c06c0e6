package main

import (
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestNeitherAnEchoNorAHangUpIsASecondSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals := make(chan os.Signal, 8)
		go func() {
			for _, burst := range [][]os.Signal{{syscall.SIGHUP}, {syscall.SIGTERM, syscall.SIGTERM}, {syscall.SIGHUP}, {syscall.SIGINT}} {
				for _, sig := range burst {
					signals <- sig
				}
				time.Sleep(time.Second)
			}
		}()
		assert.Equal(t, syscall.SIGINT, awaitSecondSignal(signals, func() {}))
		time.Sleep(time.Minute) // for the sender to end
	})
}
