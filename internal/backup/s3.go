package backup

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
)

type s3Bucket struct {
	name    *string
	connect func(context.Context) (*s3.Client, error)
}

func openS3(u *url.URL) (bucket, error) {
	region, endpoint := u.Query().Get("region"), u.Query().Get("endpoint")
	if endpointURL, err := url.Parse(endpoint); endpoint != "" && (err != nil || endpointURL.Host == "" || endpointURL.User != nil || endpointURL.Scheme != "https" && endpointURL.Scheme != "http") {
		return nil, errors.New("has an invalid endpoint: expected a URL such as https://s3.example.org")
	}
	return s3Bucket{name: &u.Host, connect: sdk.NewLazy(func(ctx context.Context) (*s3.Client, error) {
		awsConfig, err := sdk.LoadAWSConfig(ctx)
		if err != nil {
			return nil, err
		}
		return s3.NewFromConfig(awsConfig, func(o *s3.Options) {
			o.Region = cmp.Or(region, o.Region)
			// A backup has its own checksums, and not every store returns a correct checksum for a multipart object.
			o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
			// A download has no timeout as long as it makes progress.
			if client, ok := o.HTTPClient.(*awshttp.BuildableClient); ok {
				o.HTTPClient = client.WithTimeout(0)
			}
			if endpoint != "" {
				// S3-compatible stores rarely support virtual-hosted bucket names or AWS's newer checksums.
				o.BaseEndpoint, o.UsePathStyle = &endpoint, true
				o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
			}
		}), nil
	})}, nil
}

func (b s3Bucket) listObjects(ctx context.Context, prefix string, visit func(string, int64)) error {
	client, err := b.connect(ctx)
	if err != nil {
		return err
	}
	for pages := s3.NewListObjectsV2Paginator(client, &s3.ListObjectsV2Input{Bucket: b.name, Prefix: &prefix}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, object := range page.Contents {
			visit(aws.ToString(object.Key), aws.ToInt64(object.Size))
		}
	}
	return nil
}

func (b s3Bucket) openObject(ctx context.Context, key string) (io.ReadCloser, error) {
	client, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	object, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: &key})
	if err != nil {
		return nil, err
	}
	return object.Body, nil
}

func (b s3Bucket) writeObject(ctx context.Context, key string, content io.Reader) error {
	client, err := b.connect(ctx)
	if err != nil {
		return err
	}
	uploader := transfermanager.New(client, func(o *transfermanager.Options) {
		// Content below partSize is one PutObject. Larger content uses three buffers of partSize.
		o.PartSizeBytes, o.MultipartUploadThreshold, o.Concurrency = partSize, partSize, 1
		o.RequestChecksumCalculation = client.Options().RequestChecksumCalculation
		// Abort a failed upload even if ctx is canceled: its parts are billed, and object listings do not show them.
		o.FailTimeout = requestTimeout
	})
	_, err = uploader.UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: b.name, Key: &key, Body: content})
	return err
}

func (b s3Bucket) deleteObject(ctx context.Context, key string) error {
	client, err := b.connect(ctx)
	if err == nil {
		_, err = client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.name, Key: &key})
	}
	return err
}
