package link

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	routePrefix = "/link/"
	// errorTrailer has the failure of a Stream whose reply had begun.
	errorTrailer = "Sandlot-Link-Error"
)

// Route names an internal route whose request and reply are JSON. The context's idempotency key, owners and Caller travel too.
type Route[Request, Reply any] string

// Handle adds the route. Call it before the server serves.
func (rt Route[Request, Reply]) Handle(s *Server, handle func(context.Context, Request) (*Reply, error)) {
	s.internal[string(rt)] = func(w http.ResponseWriter, r *http.Request) {
		var req Request
		var reply *Reply
		text, err := io.ReadAll(r.Body) // to its end, or the context would not end with the connection
		if err == nil {
			err = json.Unmarshal(text, &req)
		}
		if err == nil {
			reply, err = handle(contextOf(r), req)
		}
		if err == nil {
			text, err = json.Marshal(reply)
		}
		if err != nil {
			writeError(w, err)
			return
		}
		_, _ = w.Write(text) // if the caller has gone there is no one to tell
	}
}

// Call makes one attempt. A nil reply arrives as a zero one.
func (rt Route[Request, Reply]) Call(ctx context.Context, p *Peer, req Request) (*Reply, error) {
	body, err := Stream[Request](rt).Open(ctx, p, req, nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	text, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	reply := new(Reply)
	return reply, json.Unmarshal(text, reply)
}

// Stream names an internal route that takes bytes after its request, gives bytes, or both.
type Stream[Request any] string

// Handle adds the route. The handler must be done with in before it writes to out. Its error reaches the caller also after that.
func (st Stream[Request]) Handle(s *Server, handle func(ctx context.Context, req Request, in io.Reader, out io.Writer) error) {
	s.internal[string(st)] = func(w http.ResponseWriter, r *http.Request) {
		var req Request
		in, out := bufio.NewReader(r.Body), &streamWriter{w: w}
		line, err := in.ReadBytes('\n')
		if err == nil {
			err = json.Unmarshal(line, &req)
		}
		if err == nil {
			err = handle(contextOf(r), req, in, out)
		}
		if err != nil && !out.begun {
			writeError(w, err)
		} else if err != nil {
			problem := service.AsError(err)
			problem.Detail = problem.Detail[:min(len(problem.Detail), 512)] // a trailer must fit the reader's buffer
			text, _ := json.Marshal(problem)                                // it has only plain fields
			w.Header().Set(errorTrailer, string(text))
		}
	}
}

type streamWriter struct {
	w     http.ResponseWriter
	begun bool
}

func (s *streamWriter) Write(p []byte) (int, error) {
	if !s.begun {
		s.begun = true
		s.w.Header().Set("Trailer", errorTrailer)
	}
	n, err := s.w.Write(p)
	return n, errors.Join(err, http.NewResponseController(s.w).Flush())
}

// Open makes one attempt, with in unless that is nil. The reader fails, rather than ends, if the handler or the transfer does.
func (st Stream[Request]) Open(ctx context.Context, p *Peer, req Request, in io.Reader) (io.ReadCloser, error) {
	line, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	var body io.Reader = bytes.NewReader(append(line, '\n'))
	if in != nil {
		body = io.MultiReader(body, in)
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+p.Address+routePrefix+string(st), body)
	if err != nil {
		return nil, err
	}
	if key := api.IdempotencyKey(ctx); key != "" {
		post.Header.Set(api.IdempotencyHeader, url.QueryEscape(key))
	}
	if owner := api.Owner(ctx); owner != "" {
		post.Header.Set(api.OwnerHeader, owner)
	}
	reply, err := p.RoundTrip(post)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusOK {
		defer reply.Body.Close()
		problem := new(api.Error)
		if err := json.NewDecoder(reply.Body).Decode(problem); err != nil {
			return nil, p.broken(err)
		}
		return nil, problem
	}
	return &streamReader{reply.Body, reply, p}, nil
}

type streamReader struct {
	io.ReadCloser
	reply *http.Response
	peer  *Peer
}

func (s *streamReader) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	if err == nil {
		return n, nil
	}
	if gone := s.reply.Request.Context().Err(); !errors.Is(err, io.EOF) && gone != nil {
		return n, api.Errorf(api.CodeCancelled, "%w", gone)
	} else if !errors.Is(err, io.EOF) {
		return n, s.peer.broken(err)
	}
	if text := s.reply.Trailer.Get(errorTrailer); text != "" {
		problem := new(api.Error)
		if err := json.Unmarshal([]byte(text), problem); err != nil {
			return n, s.peer.broken(err)
		}
		return n, problem
	}
	return n, io.EOF
}

func contextOf(r *http.Request) context.Context {
	ctx := r.Context()
	if key, _ := url.QueryUnescape(r.Header.Get(api.IdempotencyHeader)); key != "" { // Open has escaped it
		ctx = api.WithIdempotencyKey(ctx, key)
	}
	if owner := r.Header.Get(api.OwnerHeader); owner != "" {
		ctx = api.WithOwner(ctx, owner)
	}
	return ctx
}
