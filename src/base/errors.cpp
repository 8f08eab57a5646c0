#include "base/errors.hpp"

#include <cerrno>
#include <new>
#include <system_error>

namespace meshckpt {

struct internal::ErrorDetails {
  ErrorCode code;
  std::string cause;
  std::string subject;
  int rank;
  std::string action;
  std::string message;
};

Error::Error(ErrorCode code, std::string cause, std::string subject, int rank, std::string action) {
  std::string message;
  if (!action.empty()) message += "cannot " + action + ": ";
  if (!subject.empty() && !action.ends_with(" " + subject)) message += subject + ": ";
  const std::size_t first_line = std::min(cause.find('\n'), cause.size());
  message += cause.substr(0, first_line);
  if (rank >= 0) message += fmt::format(" (on rank {})", rank);
  message += cause.substr(first_line);
  details_ = std::make_shared<const internal::ErrorDetails>(
      internal::ErrorDetails{code, std::move(cause), std::move(subject), rank, std::move(action), std::move(message)});
}

ErrorCode Error::code() const noexcept {
  return details_->code;
}
const std::string& Error::cause() const noexcept {
  return details_->cause;
}
const std::string& Error::subject() const noexcept {
  return details_->subject;
}
int Error::rank() const noexcept {
  return details_->rank;
}
const std::string& Error::action() const noexcept {
  return details_->action;
}
const char* Error::what() const noexcept {
  return details_->message.c_str();
}

std::string_view to_string(ErrorCode code) noexcept {
  switch (code) {
    case ErrorCode::invalid_argument:
      return "invalid_argument";
    case ErrorCode::mismatch:
      return "mismatch";
    case ErrorCode::not_found:
      return "not_found";
    case ErrorCode::already_exists:
      return "already_exists";
    case ErrorCode::corrupt:
      return "corrupt";
    case ErrorCode::unsupported:
      return "unsupported";
    case ErrorCode::permission_denied:
      return "permission_denied";
    case ErrorCode::no_space:
      return "no_space";
    case ErrorCode::io:
      return "io";
    case ErrorCode::out_of_memory:
      return "out_of_memory";
    case ErrorCode::communication:
      return "communication";
    case ErrorCode::device:
      return "device";
    case ErrorCode::callback:
      return "callback";
    case ErrorCode::conflict:
      return "conflict";
    case ErrorCode::internal:
      return "internal";
  }
  return "unknown";
}

namespace internal {
namespace {

ErrorCode code_of_errno(int error_number) {
  switch (error_number) {
    case ENOENT:
    case ENOTDIR:
      return ErrorCode::not_found;
    case EEXIST:
    case ENOTEMPTY:
      return ErrorCode::already_exists;
    case EACCES:
    case EPERM:
    case EROFS:
      return ErrorCode::permission_denied;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return ErrorCode::no_space;
    case ENOMEM:
      return ErrorCode::out_of_memory;
    case ENAMETOOLONG:
      return ErrorCode::invalid_argument;
    default:
      return ErrorCode::io;
  }
}

}  // namespace

Error system_error(int error_number, std::string_view verb, const std::filesystem::path& path) {
  return {code_of_errno(error_number),
          fmt::format("cannot {}: {}", verb, std::generic_category().message(error_number)), path.string()};
}

Error current_error(ErrorCode otherwise) {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::out_of_memory, "out of host memory"};
  } catch (const std::filesystem::filesystem_error& error) {
    if (otherwise == ErrorCode::callback) return {otherwise, error.what()};
    return system_error(error.code().value(), "access it", error.path1());
  } catch (const std::exception& error) {
    return {otherwise, error.what()};
  } catch (...) {
    return {otherwise, "an exception that is not a std::exception"};
  }
}

Error with_action(const Error& error, std::string action) {
  if (!error.action().empty()) return error;
  return {error.code(), error.cause(), error.subject(), error.rank(), std::move(action)};
}

}  // namespace internal
}  // namespace meshckpt
