package gateway

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"time"

	"github.com/warmpath/warmpath/internal/relay"
	"github.com/warmpath/warmpath/internal/tenant"
)

const priorityHeader = "X-Smg-Priority"

// tenantIn hashes a long id. Cut short, two tenants could become one.
func tenantIn(value []byte) string {
	value = bytes.TrimSpace(value)
	if len(value) > maxClientNameBytes {
		digest := sha256.Sum256(value)
		return hex.EncodeToString(digest[:])
	}
	return string(value)
}

// appendAllowance writes OpenAI's headers for one limit, if there is that limit.
func appendAllowance(lines []byte, unit string, a tenant.Allowance) []byte {
	if a.PerMinute == 0 {
		return lines
	}
	lines = relay.AppendHeader(lines, "X-Ratelimit-Limit-"+unit, strconv.FormatInt(a.PerMinute, 10))
	lines = relay.AppendHeader(lines, "X-Ratelimit-Remaining-"+unit, strconv.FormatInt(a.Remaining, 10))
	return relay.AppendHeader(lines, "X-Ratelimit-Reset-"+unit, a.Reset.Round(time.Millisecond).String())
}
