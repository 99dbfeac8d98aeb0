#include "api/deferred.hpp"

namespace learner::api {

using caffe::LiveArray;

void defer_together(Context::Implementation& context,
                    const std::vector<std::shared_ptr<LiveArray>>& arrays, FetchArrays fetch) {
  constexpr int kLooksBeforeAll = 3;
  struct Member {
    std::weak_ptr<LiveArray> array;
    bool was_wanted;
  };
  std::vector<Member> members;
  members.reserve(arrays.size());
  for (const auto& array : arrays) members.push_back({array, array->is_wanted()});

  const LiveArray::Source source =
      caffe::make_source([&context, members = std::move(members), fetch = std::move(fetch),
                          looks = std::make_shared<int>()](LiveArray& seen) {
        ++*looks;
        std::vector<std::size_t> numbers;
        std::vector<std::shared_ptr<LiveArray>> chosen;
        for (std::size_t i = 0; i < members.size(); ++i) {
          const std::shared_ptr<LiveArray> array = members[i].array.lock();
          if (!array || array->source() != seen.source()) continue;  // It has been overwritten.
          if (array.get() != &seen && !members[i].was_wanted && *looks < kLooksBeforeAll) continue;
          numbers.push_back(i);
          chosen.push_back(array);
        }
        std::vector<caffe::Blob> fetched;
        context.call([&] { fetched = fetch(numbers); });
        // A script may have given an array another shape with as many values.
        for (std::size_t i = 0; i < chosen.size(); ++i)
          chosen[i]->assign(chosen[i]->shape(), fetched[i].values);
      });
  for (const auto& array : arrays) array->defer(source);
  // Nothing tells when a view is looked at.
  for (const auto& array : arrays) {
    if (array->is_viewed()) array->values();
  }
}

}  // namespace learner::api
