package etcdconf

import (
	"flag"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
	"go.etcd.io/etcd/server/v3/embed"
)

const configFileFlag = "config-file"

// etcdFlags returns the flags of the built-in etcd, including those that it declares outside embed.Config and those of
// older releases.
var etcdFlags = sync.OnceValue(func() *flag.FlagSet {
	flags := flag.NewFlagSet("etcd", flag.ContinueOnError)
	embed.NewConfig().AddFlags(flags)
	flags.String("initial-cluster-state", embed.ClusterStateFlagNew, "")
	for _, name := range append([]string{configFileFlag, "v2-deprecation"}, removedFlags...) {
		flags.String(name, "", "")
	}
	for _, name := range append([]string{"version"}, removedBoolFlags...) {
		flags.Bool(name, false, "")
	}
	return flags
})

// Only older releases have these flags.
var (
	removedFlags     = []string{"discovery", "discovery-fallback", "discovery-proxy", "log-output", "log-package-levels", "proxy"}
	removedBoolFlags = []string{"debug", "enable-v2"}
)

// IsCurrentFlag reports whether the built-in etcd has the flag name.
func IsCurrentFlag(name string) bool {
	return etcdFlags().Lookup(name) != nil && !slices.Contains(removedFlags, name) && !slices.Contains(removedBoolFlags, name)
}

func lookupDefault(name string) string {
	if f := etcdFlags().Lookup(name); f != nil {
		return f.DefValue
	}
	return ""
}

// hasValueArg reports whether next, the argument after --name, is the flag's value.
func hasValueArg(name, next string) bool {
	f := etcdFlags().Lookup(name)
	if f == nil {
		return !strings.HasPrefix(next, "-")
	}
	boolean, ok := f.Value.(interface{ IsBoolFlag() bool })
	return !ok || !boolean.IsBoolFlag()
}

// suggestFlag returns the flag of which the unknown name is a typo, or "". A name that is not close to any flag is
// ignored, since it may belong to another release or to a wrapper.
func suggestFlag(name string) string {
	if etcdFlags().Lookup(name) != nil {
		return ""
	}
	name = strings.ToLower(strings.ReplaceAll(name, "_", "-"))
	suggested, minDistance := "", 1+min(2, len(name)/5)
	etcdFlags().VisitAll(func(f *flag.Flag) {
		if len(name) > len(f.Name)+2 {
			return
		}
		if distance := levenshtein.ComputeDistance(name, f.Name); distance < minDistance {
			suggested, minDistance = f.Name, distance
		}
	})
	return suggested
}

// FormatEnvName returns the name of the environment variable for flagName.
func FormatEnvName(flagName string) string {
	return "ETCD_" + strings.ToUpper(strings.ReplaceAll(flagName, "-", "_"))
}
