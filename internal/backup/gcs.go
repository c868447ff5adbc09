package backup

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"google.golang.org/api/googleapi"
	"google.golang.org/api/storage/v1"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
)

// gcsBucket uses the JSON API. Google's higher-level client would increase every idle agent's memory use by a sixth.
type gcsBucket struct {
	name    string
	connect func(context.Context) (*storage.ObjectsService, error)
}

func openGCS(u *url.URL) (bucket, error) {
	return gcsBucket{name: u.Host, connect: sdk.NewLazy(func(ctx context.Context) (*storage.ObjectsService, error) {
		// Tokens are renewed under this context.
		service, err := storage.NewService(context.WithoutCancel(ctx), sdk.NewGoogleOptions("storage")...)
		if err != nil {
			return nil, err
		}
		return service.Objects, nil
	})}, nil
}

func (b gcsBucket) listObjects(ctx context.Context, prefix string, visit func(string, int64)) error {
	objects, err := b.connect(ctx)
	if err != nil {
		return err
	}
	call := objects.List(b.name).Prefix(prefix).Fields("nextPageToken", "items(name,size)").Context(ctx)
	for {
		page, err := sdk.Retry(ctx, func() (*storage.Objects, error) { return call.Do() })
		if err != nil {
			return err
		}
		for _, object := range page.Items {
			visit(object.Name, int64(object.Size))
		}
		if page.NextPageToken == "" {
			return nil
		}
		call.PageToken(page.NextPageToken)
	}
}

func (b gcsBucket) openObject(ctx context.Context, key string) (io.ReadCloser, error) {
	objects, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	response, err := sdk.Retry(ctx, func() (*http.Response, error) { return objects.Get(b.name, key).Context(ctx).Download() })
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func (b gcsBucket) writeObject(ctx context.Context, key string, content io.Reader) error {
	objects, err := b.connect(ctx)
	if err == nil {
		_, err = objects.Insert(b.name, &storage.Object{Name: key}).
			Media(content, googleapi.ChunkSize(partSize), googleapi.ContentType("application/octet-stream"), googleapi.EnableAutoChecksum()).
			WithRetry(nil, nil).Context(ctx).Do()
	}
	return err
}

func (b gcsBucket) deleteObject(ctx context.Context, key string) error {
	objects, err := b.connect(ctx)
	if err == nil {
		err = objects.Delete(b.name, key).Context(ctx).Do()
	}
	if err != nil && sdk.ParseError(err).Status == http.StatusNotFound {
		return nil
	}
	return err
}
