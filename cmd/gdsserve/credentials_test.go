package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"
)

// operatorSettings returns NATS's settings for an operator of its own, and the credentials of a user.
func operatorSettings(t *testing.T) (settings string, credentials []byte) {
	newKey := func(kind nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, err := nkeys.CreatePair(kind)
		dt.Check(t, err)
		public, err := pair.PublicKey()
		dt.Check(t, err)
		return pair, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		dt.Check(t, err)
		return token
	}
	operator, operatorID := newKey(nkeys.PrefixByteOperator)
	account, accountID := newKey(nkeys.PrefixByteAccount)
	user, userID := newKey(nkeys.PrefixByteUser)
	_, systemID := newKey(nkeys.PrefixByteAccount)
	claims := jwt.NewAccountClaims(accountID)
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: jwt.NoLimit, MemoryStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit}
	seed, seedErr := user.Seed()
	credentials, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(userID), account), seed)
	dt.Check(t, errors.Join(seedErr, err))
	return fmt.Sprintf("jetstream {}\noperator: %s\nsystem_account: %s\nresolver: MEMORY\nresolver_preload {%[2]s: %s, %s: %s}\n",
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID, sign(jwt.NewAccountClaims(systemID), operator), accountID, sign(claims, operator)), credentials
}

func TestNATSCredentialsAndMutualTLS(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := func(name string) string { return filepath.Join(dir, name) }
	request := strings.Fields("req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1")
	dt.Check(t, exec.Command("openssl", append(request, "-keyout", path("key"), "-out", path("cert"))...).Run())
	settings, credentials := operatorSettings(t)
	settings += fmt.Sprintf("tls {cert_file: %q, ca_file: %[1]q, key_file: %q, verify: true}", path("cert"), path("key"))
	dt.Check(t, errors.Join(os.WriteFile(path("settings"), []byte(settings), 0o600), os.WriteFile(path("creds"), credentials, 0o600)))

	c := newCluster(t, 1, false)
	c.servers[0].restartWith(t, path("settings"))
	c.NATS = "tls://" + c.servers[0].address
	base := c.arguments(shardStores(t, 1, nil)[0], shard.Shard{Count: 1}, "--nats-ca="+path("cert"))
	certificate, user := []string{"--nats-cert=" + path("cert"), "--nats-key=" + path("key")}, []string{"--nats-creds=" + path("creds")}
	for _, half := range [][]string{certificate, user} {
		if got := refusal(t, slices.Concat(base, half)...); !strings.Contains(got, "connecting to NATS") {
			t.Errorf("with only %v: %s", half, got)
		}
	}
	written, err := start(t, slices.Concat(base, certificate, user)...).client.Put(t.Context(), &pb.PutRequest{Ids: numbers(1), Documents: testVectors(0, 1)})
	if !strings.HasSuffix(written.GetToken(), ":1") {
		t.Errorf("a put gives %v, %v", written, err)
	}
}
