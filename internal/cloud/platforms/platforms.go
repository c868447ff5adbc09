// Package platforms selects the platform for a --peers URL.
package platforms

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/aws"
	"github.com/quorate-io/quorate/internal/cloud/digitalocean"
	"github.com/quorate-io/quorate/internal/cloud/gce"
	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
	"github.com/quorate-io/quorate/internal/cloud/volume"
)

type platformEntry struct {
	urlFormat string
	// open returns a nil VolumeManager if volumes, the value of --volumes, is empty.
	open func(peers *url.URL, volumes string) (cloud.Machines, cloud.VolumeManager, error)
}

var platformsByScheme = map[string]platformEntry{
	"aws":          {aws.URLFormat, withVolumeManager(aws.Open)},
	"gce":          {gce.URLFormat, withVolumeManager(gce.Open)},
	"digitalocean": {digitalocean.URLFormat, withVolumeManager(digitalocean.Open)},
	"kubernetes":   {kubernetes.URLFormat, kubernetes.OpenMachines},
}

// Open checks the URL and the volumes' tag. It does not use the network.
func Open(rawURL, volumes string) (cloud.Machines, cloud.VolumeManager, error) {
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil {
		return nil, nil, errors.New("--peers is neither a list of machines nor a URL: write addresses or names, or " + listURLFormats())
	}
	platform, ok := platformsByScheme[u.Scheme]
	if !ok {
		return nil, nil, errors.New("--peers does not start with a known platform: write addresses or names, or " + listURLFormats())
	}
	machines, volumeManager, err := platform.open(u, strings.TrimSpace(volumes))
	if err != nil {
		return nil, nil, fmt.Errorf("--peers: %w", err)
	}
	return machines, volumeManager, nil
}

func withVolumeManager(open func(*url.URL, string) (cloud.Machines, volume.Store, error)) func(*url.URL, string) (cloud.Machines, cloud.VolumeManager, error) {
	return func(peers *url.URL, volumes string) (cloud.Machines, cloud.VolumeManager, error) {
		machines, store, err := open(peers, volumes)
		if store == nil {
			return machines, nil, err
		}
		return machines, volume.NewManager(store), err
	}
}

func listURLFormats() string {
	var all []string
	for _, scheme := range slices.Sorted(maps.Keys(platformsByScheme)) {
		all = append(all, platformsByScheme[scheme].urlFormat)
	}
	return strings.Join(all, " or ")
}
