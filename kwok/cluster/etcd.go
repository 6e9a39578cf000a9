package cluster

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// startEtcd runs etcd in this process and returns its URL.
func (c controlPlane) startEtcd(ctx context.Context) (string, error) {
	log, err := c.work.createLog("etcd")
	if err != nil {
		return "", err
	}
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg := embed.NewConfig()
	cfg.Dir = c.work.statePath("etcd")
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = anyPort, anyPort
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = nil, anyPort
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.EnableGRPCGateway = false
	cfg.UnsafeNoFsync = true
	cfg.QuotaBackendBytes = 8 << 30
	cfg.WatchProgressNotifyInterval = 5 * time.Second
	cfg.WarningApplyDuration, cfg.WarningUnaryRequestDuration = 5*time.Second, 5*time.Second
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(zapcore.NewCore(encoder, log, zap.WarnLevel)))

	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return "", fmt.Errorf("starting etcd: %w", err)
	}
	c.work.onStop(etcd.Close)
	select {
	case <-etcd.Server.ReadyNotify():
		return "http://" + etcd.Clients[0].Addr().String(), nil
	case err := <-etcd.Err():
		return "", fmt.Errorf("starting etcd: %w", err)
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
