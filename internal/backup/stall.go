package backup

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"
)

// stallDetector cancels a transfer that makes no progress for timeout. The total duration is unlimited.
type stallDetector struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	timeout time.Duration
}

func (s *Store) startStallDetector(ctx context.Context) stallDetector {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(s.stallTimeout, func() { cancel(fmt.Errorf("the transfer made no progress for %s", s.stallTimeout)) })
	return stallDetector{ctx: ctx, cancel: cancel, timer: timer, timeout: s.stallTimeout}
}

func (w stallDetector) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// resolveCause returns the cause of the transfer's cancellation, if any, instead of the resulting err.
func (w stallDetector) resolveCause(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(context.Cause(w.ctx), err)
}

type progressWriter struct {
	io.Writer
	detector stallDetector
}

func (w progressWriter) Write(p []byte) (int, error) {
	w.detector.timer.Reset(w.detector.timeout)
	return w.Writer.Write(p)
}

type progressReader struct {
	io.ReadCloser
	detector stallDetector
}

func (r progressReader) Read(p []byte) (int, error) {
	r.detector.timer.Reset(r.detector.timeout)
	n, err := r.ReadCloser.Read(p)
	return n, r.detector.resolveCause(err)
}

func (r progressReader) Close() error {
	defer r.detector.stop()
	return r.ReadCloser.Close()
}
