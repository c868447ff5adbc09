package api

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"github.com/quorate-io/quorate/internal/cluster"
)

// BackupsPath lists the backups on GET, and takes one on POST. BackupsPath/NAME serves a backup's content.
const BackupsPath = "/v1/backups"

// maxListing has room for 200,000 backups.
const maxListing = 64 << 20

// BackUp asks the agent at addr to take a backup, and returns once it is stored.
func (c *Client) BackUp(ctx context.Context, addr string) (taken cluster.Backup, err error) {
	body, _, err := c.call(ctx, http.MethodPost, addr, BackupsPath, nil, nil)
	if err == nil {
		err = json.Unmarshal(body, &taken)
	}
	return taken, err
}

// ListBackups returns the cluster's backups, oldest first.
func (c *Client) ListBackups(ctx context.Context, addr string) (stored []cluster.Backup, err error) {
	reply, err := c.send(ctx, http.MethodGet, addr, BackupsPath, nil, nil)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	err = json.NewDecoder(io.LimitReader(reply.Body, maxListing)).Decode(&stored)
	return stored, err
}

// ReadBackup returns the stored bytes of a backup.
func (c *Client) ReadBackup(ctx context.Context, addr, name string) (io.ReadCloser, error) {
	reply, err := c.send(ctx, http.MethodGet, addr, BackupsPath+"/"+url.PathEscape(name), nil, nil)
	if err != nil {
		return nil, err
	}
	return reply.Body, nil
}
