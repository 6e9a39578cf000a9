package corepatch

import (
	"context"

	"github.com/awslabs/operatorpkg/serrors"
	"github.com/go-logr/logr"
	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"sigs.k8s.io/karpenter/pkg/operator/logging"
)

// lazyLogger is Karpenter's logger, but encodes its fields only when a line is written.
// Each reconcile gets a logger of its own, and few write anything.
func lazyLogger(ctx context.Context) logr.Logger {
	lazy := zap.WrapCore(func(core zapcore.Core) zapcore.Core { return lazyCore{core} })
	return logging.IgnoreDebugEvents(serrors.NewLogger(zapr.NewLogger(logging.NewLogger(ctx, "controller").WithOptions(lazy))))
}

type lazyCore struct{ zapcore.Core }

func (c lazyCore) With(fields []zapcore.Field) zapcore.Core {
	return lazyCore{zapcore.NewLazyWith(c.Core, fields)}
}
