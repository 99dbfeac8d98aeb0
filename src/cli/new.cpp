#include "base/process.hpp"
#include "base/resources.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/flags.hpp"
#include "models/jobs/jobs.hpp"

DEFINE_string(data, "", "a folder or an archive with a subfolder of images for each class");
DEFINE_int32(size, 0, "the height and width of the net's images; the default is the model's own");
DEFINE_string(pretrained, "",
              "the weights to start from: a name on Hugging Face, a .safetensors file or its "
              "folder, or none");
DEFINE_string(freeze, "", "keep the weights of the layers up to this one");
DEFINE_bool(skip_broken, false, "skip and list every image that cannot be read, with no limit");

namespace learner::cli {
namespace {

void list_models() {
  fmt::print("Models for `learner new MODEL --data FOLDER`:\n\n");
  for (const models::Architecture& model : models::architectures())
    fmt::print("  {:<15} {}\n  {:<15} from timm/{}.{}\n", model.name, model.summary, "",
               model.timm_name, model.weights);
  fmt::print("  {:<15} {}\n", "FILE.onnx", "any image model in that format, with a new head");
}

std::optional<Index> chosen_size() {
  constexpr int kSmallest = 32, kLargest = 2048;
  if (!is_given("size")) return std::nullopt;
  if (FLAGS_size < kSmallest || FLAGS_size > kLargest)
    fail<UsageError>("--size is {}; it must be from {} to {}", FLAGS_size, kSmallest, kLargest);
  return FLAGS_size;
}

Path job_path() { return is_given("output") ? required("output", FLAGS_output) : "job"; }

}  // namespace

int new_command(const std::vector<std::string>& words) {
  if (words.empty() && !is_given("data")) {
    list_models();
    return 0;
  }
  if (words.size() != 1)
    fail<UsageError>(
        "give one model, as in `learner new resnet18 --data photos`; `learner new` lists them");
  models::check_model_name(words.front());
  const models::NewJob request{
      .model = {.model = words.front(),
                .pretrained =
                    is_given("pretrained") ? required("pretrained", FLAGS_pretrained) : "",
                .size = chosen_size()},
      .photos = {is_given("data") ? required("data", FLAGS_data) : "", text_encoding(),
                 FLAGS_skip_broken, positive("threads", FLAGS_threads).value_or(usable_threads())},
      .epochs = given_epochs(),
      .freeze_until = FLAGS_freeze};
  if (!is_given("data") && (request.epochs || is_given("freeze")))
    fail<UsageError>("--epochs and --freeze need --data");
  defer_interrupts();
  models::JobFolder folder(job_path(), FLAGS_overwrite);
  models::write_new_job(request, folder);
  return 0;
}

int import_command(const std::vector<std::string>& words) {
  if (words.size() != 1)
    fail<UsageError>("give one model, as in `learner import model.onnx --output job`");
  const Shape sample = is_given("input_shape") ? input_shape() : Shape{};
  defer_interrupts();
  models::JobFolder folder(job_path(), FLAGS_overwrite);
  models::write_imported_job(words.front(), sample, folder);
  return 0;
}

}  // namespace learner::cli
