package config

import (
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Auth is how heatsink's own user signs in.
type Auth uint8

// The values of redis.auth.
const (
	AuthPassword Auth = iota
	AuthAWSIAM
)

// AWS names the cache that an IAM token is signed for. None of it is guessed from
// redis.url, since AWS doesn't promise the form of an endpoint.
type AWS struct {
	Service   AWSService
	CacheName string
	Region    string // or empty for the AWS SDK's
}

// AWSService is a kind of cache. Each has its tokens signed differently.
type AWSService uint8

// The values of redis.aws.service.
const (
	ElastiCache AWSService = iota
	ElastiCacheServerless
	MemoryDB
)

// IAMName returns what signatures and policies call the service.
func (s AWSService) IAMName() string {
	if s == MemoryDB {
		return "memorydb"
	}
	return "elasticache"
}

var awsNames = regexp.MustCompile(`^[a-z0-9-]*$`)

// awsName takes a name in any case. AWS keeps names in lower case, and a signature must match.
func awsName(at *string, expected string) value {
	return scalar[string]{at, expected, func(s string) (string, bool) {
		s = strings.ToLower(s)
		return s, awsNames.MatchString(s)
	}, strconv.Quote}
}

// checkAuth finds the settings for heatsink's own user that don't agree.
func (r Redis) checkAuth() (problems []error) {
	complainIf := func(wrong bool, problem string) {
		if wrong {
			problems = append(problems, errors.New(problem))
		}
	}
	hasPassword, hasBareWord, hasUser := r.credentialsInURLs()
	if r.Auth == AuthPassword {
		complainIf(r.AWS != AWS{}, "redis.aws is set, so redis.auth must be aws-iam")
		complainIf(hasPassword && r.PasswordFile != "", "redis.url has a password and redis.password_file is set: keep one")
		complainIf(r.Password != "" && (hasPassword || r.PasswordFile != ""), "HEATSINK_REDIS_PASSWORD is set, and so is a password in redis.url or redis.password_file: keep one")
		complainIf(hasBareWord && r.PasswordFile == "" && r.Password == "", "redis.url has one word before its @, which could be a user or a password: "+
			"write USER:PASSWORD@ or :PASSWORD@, or set redis.username")
		return problems
	}
	complainIf(hasPassword || r.PasswordFile != "" || r.Password != "",
		"redis.auth: aws-iam takes no password: remove it from redis.url, redis.password_file or HEATSINK_REDIS_PASSWORD")
	complainIf(!hasUser && r.Username == "", "redis.auth: aws-iam needs redis.username, the cache's user that has IAM authentication")
	complainIf(r.AWS.CacheName == "", "redis.auth: aws-iam needs redis.aws.cache_name: the name of the replication group, serverless cache or MemoryDB cluster")
	complainIf(!isTLS(r.URLs[0]), "redis.auth: aws-iam needs TLS, so redis.url must begin rediss://")
	return problems
}

// credentialsInURLs reports what any of the URLs has before its @. A bare word is one with no colon.
func (r Redis) credentialsInURLs() (hasPassword, hasBareWord, hasUser bool) {
	for _, text := range r.URLs {
		u, err := url.Parse(text)
		if err != nil || u.User == nil {
			continue
		}
		_, hasColon := u.User.Password()
		hasPassword = hasPassword || hasColon
		hasBareWord = hasBareWord || !hasColon
		hasUser = hasUser || u.User.Username() != ""
	}
	return hasPassword, hasBareWord, hasUser
}
