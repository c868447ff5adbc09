package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/quorate-io/quorate/internal/cluster"
)

// The paths that a Change uses.
const (
	// RecoveryCandidatesPath lists the data that the agent could recover from. It is for admins.
	RecoveryCandidatesPath = "/v1/candidates"
	// StagePath takes a cluster.StageRequest, directly followed by the backup's content if the caller uploads it.
	// It is for admins.
	StagePath = "/v1/images"
	// ImagePath, followed by a token, serves the database of a staged image as a snapshot. It is for agents.
	ImagePath = "/v1/images/"
	// RevisionHeader has the Revision of the image at ImagePath.
	RevisionHeader = "Quorate-Revision"
)

// FetchRecoveryCandidates returns the data that the agent at addr could recover from.
func (c *Client) FetchRecoveryCandidates(ctx context.Context, addr string) (candidates []cluster.RecoveryCandidate, err error) {
	body, _, err := c.call(ctx, http.MethodGet, addr, RecoveryCandidatesPath, nil, nil)
	if err == nil {
		err = json.Unmarshal(body, &candidates)
	}
	return candidates, err
}

// Stage returns once the agent has staged the restore image. content is the backup to upload, or nil.
func (c *Client) Stage(ctx context.Context, addr string, request cluster.StageRequest, content io.Reader) (image cluster.RestoreImage, err error) {
	head, err := json.Marshal(request)
	if err != nil {
		return image, err
	}
	var upload io.Reader = bytes.NewReader(head)
	if content != nil {
		upload = io.MultiReader(upload, content)
	}
	body, _, err := c.call(ctx, http.MethodPost, addr, StagePath, http.Header{"Content-Type": {"application/octet-stream"}}, upload)
	if err == nil {
		err = json.Unmarshal(body, &image)
	}
	return image, err
}

// ReadImage returns the database of the image with token that the agent at addr has staged, and the image's Revision.
func (c *Client) ReadImage(ctx context.Context, addr, token string) (io.ReadCloser, int64, error) {
	reply, err := c.send(ctx, http.MethodGet, addr, ImagePath+token, nil, nil)
	if err != nil {
		return nil, 0, err
	}
	revision, err := strconv.ParseInt(reply.Header.Get(RevisionHeader), 10, 64)
	if err != nil {
		return nil, 0, errors.Join(err, reply.Body.Close())
	}
	return reply.Body, revision, nil
}
