package etcdconf

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/tlsutil"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	yaml11 "go.yaml.in/yaml/v2"
)

// RejectedValue is a setting value that prevents etcd from starting.
type RejectedValue struct {
	Name     string
	Position Position
	Reason   string
}

// FindRejectedValues runs the built-in etcd's parser and validation on the known values. It skips URLs and bootstrap
// settings, for which the caller can give more detail.
func (m Member) FindRejectedValues() []RejectedValue {
	rejected := slices.Clone(m.typeErrors)
	var parsed []Setting
	for _, name := range slices.Sorted(maps.Keys(m.Settings)) {
		s := m.Settings[name]
		if !s.IsKnown() || !IsCurrentFlag(name) || strings.HasSuffix(name, "-urls") || strings.HasPrefix(name, "initial-cluster") {
			continue
		}
		_, err := buildEtcdConfig([]Setting{s})
		switch {
		case err == nil && s.Value != "":
			parsed = append(parsed, s)
		case err == nil:
		// YAML has its own syntax for numbers, durations and booleans, which findTypeErrors has checked.
		case s.Form != YAML || name == embed.ServerFeatureGateFlagName:
			rejected = append(rejected, RejectedValue{name, s.Position, explainParseError(name, err)})
		}
	}
	for {
		i, err := m.findInvalidSetting(parsed)
		if i < 0 {
			return rejected
		}
		rejected = append(rejected, RejectedValue{parsed[i].Name, parsed[i].Position, err.Error()})
		parsed = slices.Delete(parsed, i, i+1)
	}
}

// findInvalidSetting returns the index of the setting whose removal changes the validation error, and that error. It
// returns -1 if there is none.
func (m Member) findInvalidSetting(settings []Setting) (int, error) {
	err := m.validateSettings(settings)
	for i := 0; err != nil && i < len(settings); i++ {
		if other := m.validateSettings(slices.Delete(slices.Clone(settings), i, i+1)); other == nil || other.Error() != err.Error() {
			return i, err
		}
	}
	return -1, nil
}

// etcdConfig pairs etcd's configuration with its flag set, since some values are stored only in the flags.
type etcdConfig struct {
	*embed.Config
	flags *flag.FlagSet
}

func buildEtcdConfig(settings []Setting) (etcdConfig, error) {
	c := etcdConfig{embed.NewConfig(), flag.NewFlagSet("etcd", flag.ContinueOnError)}
	c.AddFlags(c.flags)
	for _, s := range settings {
		if c.flags.Lookup(s.Name) == nil {
			continue
		}
		if err := c.flags.Set(s.Name, s.Value); err != nil {
			return c, err
		}
	}
	return c, nil
}

func (m Member) validateSettings(settings []Setting) error {
	c, err := buildEtcdConfig(settings)
	if err != nil {
		return err
	}
	defaults := embed.NewConfig()
	// Validation sets up logging, which must not open a file here. Also, etcd 3.4 has a different logger.
	c.Logger, c.EnableLogRotation, c.ZapLoggerBuilder = defaults.Logger, false, embed.NewZapLoggerBuilder(zap.NewNop())
	c.DNSCluster, c.DiscoveryCfg = "", defaults.DiscoveryCfg
	_, heartbeatKnown := m.Get("heartbeat-interval")
	// The caller checks the ratio of the election timeout to the heartbeat interval.
	if _, known := m.Get("election-timeout"); !known || !heartbeatKnown || c.ElectionMs < 5*c.TickMs {
		c.TickMs, c.ElectionMs = defaults.TickMs, defaults.ElectionMs
	}
	if suites := c.flags.Lookup("cipher-suites").Value.String(); suites != "" {
		c.CipherSuites = strings.Split(suites, ",")
	}
	// etcd checks these three values only at startup, and panics if the first is invalid.
	if _, err := zapcore.ParseLevel(c.LogLevel); err != nil {
		return err
	}
	if _, err := tlsutil.GetCipherSuites(c.CipherSuites); err != nil {
		return fmt.Errorf("%w: it takes IANA names, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", err)
	}
	if n, err := strconv.Atoi(c.AutoCompactionRetention); err != nil || n < 0 {
		if _, err := time.ParseDuration(c.AutoCompactionRetention); err != nil {
			return fmt.Errorf("%w: it takes a number, or a time such as 24h", err)
		}
	}
	return c.Validate()
}

// explainParseError describes the values that the flag name accepts, since the flag package reports only "parse error".
func explainParseError(name string, err error) string {
	if getter, ok := etcdFlags().Lookup(name).Value.(flag.Getter); ok {
		switch getter.Get().(type) {
		case bool:
			return "it takes true or false"
		case time.Duration:
			return "it takes a time with its unit, such as 5s"
		case int, int64, uint, uint64:
			return "it takes a whole number, without a unit"
		}
	}
	return err.Error()
}

// fileTypes declares the field types of etcd's YAML file. The fields outside embed.Config are from a struct that etcd
// does not export.
type fileTypes struct {
	embed.Config
	Origins  string `json:"cors"`
	Hosts    string `json:"host-whitelist"`
	Gates    string `json:"feature-gates"`
	CertAuth bool   `json:"client-cert-auth"`
	AutoTLS  bool   `json:"auto-tls"`
}

// findTypeErrors decodes the document as etcd does, from YAML 1.1 through JSON. It decodes one key at a time, and omits
// the contents of lists and maps, which aliases can make very large.
func (d document) findTypeErrors() (rejected []RejectedValue) {
	var keys map[string]any
	_ = yaml11.Unmarshal([]byte(d.text), &keys) // The file was already parsed, and its syntax errors reported.
	checkType := func(name, key string, value any, position Position) {
		switch value.(type) {
		case []any:
			value = []any{}
		case map[any]any:
			value = struct{}{}
		}
		encoded, _ := json.Marshal(map[string]any{key: value}) // Values that JSON cannot represent are not checked.
		if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(encoded, &fileTypes{})); ok {
			rejected = append(rejected, RejectedValue{name, position, "in YAML it takes " + describeType(typeErr.Type)})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if prefix, isSection := tlsSections[key]; isSection {
			section, _ := keys[key].(map[any]any)
			for _, name := range []string{"client-cert-auth", "auto-tls"} {
				checkType(prefix+name, name, section[name], d.findPosition("%s.%s", key, name))
			}
		} else if IsCurrentFlag(key) && !slices.Contains(tlsKeys, key) {
			checkType(key, key, keys[key], d.findPosition("%s", key))
		}
	}
	return rejected
}

func describeType(t reflect.Type) string {
	switch {
	case t == reflect.TypeFor[time.Duration]():
		return "a number of nanoseconds, without a unit or quotes"
	case t.Kind() == reflect.String:
		return "one string, so put it in quotes"
	case t.Kind() == reflect.Bool:
		return "true or false, without quotes"
	case t.Kind() == reflect.Slice:
		return "a list, in square brackets"
	}
	return "a whole number, without a unit or quotes"
}
